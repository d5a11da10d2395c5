//! Opening and closing the tap. Each loads a program, so that one without a tap has none of its code.

use tokio::sync::mpsc;

use super::balancer::Balancer;
use crate::{
    config::Config,
    control::Failure,
    inspect::capture::Query,
    kernel::{Reports, Tapping},
};

pub struct Capture {
    query: Query,
    reader: mpsc::Sender<Reports>,
}

impl Capture {
    /// It fails if the config lacks the service that was asked for.
    pub fn tapping(&self, config: &Config) -> Result<Tapping, Failure> {
        Ok(Tapping { tap: self.query.tap(config)?, reader: self.reader.clone() })
    }
}

impl Balancer {
    pub fn begin_capture(
        &mut self,
        query: Query,
        reader: mpsc::Sender<Reports>,
    ) -> Result<(), Failure> {
        if self.capture.as_ref().is_some_and(|capture| !capture.reader.is_closed()) {
            return Err(Failure::internal("another capture is running, and there can be only one"));
        }
        let capture = Capture { query, reader };
        self.in_force.as_ref().map(|it| capture.tapping(&it.config)).transpose()?;
        self.capture = Some(capture);
        self.amend(|_| {}).inspect_err(|_| self.capture = None)?;
        log::info!("a capture has begun");
        Ok(())
    }

    /// Ends a capture that has lost its reader or its service.
    pub fn mind_capture(&mut self) {
        let (Some(capture), Some(in_force)) = (&self.capture, &self.in_force) else { return };
        match capture.tapping(&in_force.config) {
            Err(failure) => log::warn!("the capture has ended, as {failure}"),
            Ok(_) if capture.reader.is_closed() => log::info!("the capture has ended"),
            Ok(_) => return,
        }
        self.capture = None;
        self.reconcile();
    }
}
