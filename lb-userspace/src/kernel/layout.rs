//! The record that says which pinned maps are current, and how to read them.

use anyhow::{Result, ensure};
use lb_common::{
    flow::{Geometry, Needs},
    hash::Secret,
};
use serde::{Deserialize, Serialize};

use super::pins::Pins;

/// The version of everything that is pinned: the maps' layouts, their hashes and the records.
pub const VERSION: u32 = 1;
const NAME: &str = "layout";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Layout {
    version: u32,
    pub secret: Secret,
    pub flows: Generation,
    /// The table that flows are being carried from.
    pub previous_flows: Option<Generation>,
    /// How many backends have counters.
    pub backends: u32,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Generation {
    number: u32,
    pub needs: [Needs; 4],
}

impl Generation {
    pub fn pin(&self) -> String {
        format!("flows-{}", self.number)
    }

    pub fn geometry(&self) -> Geometry {
        Geometry::new(&self.needs)
    }
}

impl Layout {
    /// The pinned layout, or a new one with no room for anything.
    pub fn load(pins: &Pins) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if let Some(Versioned { version }) = pins.load(NAME)? {
            ensure!(
                version == VERSION,
                "the pinned state is of version {version}, from a newer Weir, and this one knows {VERSION}; \
                 run the newer one, or give up the flows with `weir detach`"
            );
        }
        match pins.load(NAME)? {
            Some(layout) => Ok(layout),
            None => Ok(Self::new(Secret::new([getrandom::u64()?, getrandom::u64()?]))),
        }
    }

    pub fn new(secret: Secret) -> Self {
        Self {
            version: VERSION,
            secret,
            flows: Generation::default(),
            previous_flows: None,
            backends: 0,
        }
    }

    pub fn save(&self, pins: &Pins) -> Result<()> {
        pins.save(NAME, self)
    }

    /// The next step towards a layout with this much room.
    pub fn towards(&self, needs: [Needs; 4], backends: usize) -> Self {
        let mut next = self.clone();
        if backends > self.backends as usize {
            next.backends = (backends * 3 / 2).next_power_of_two().max(1024) as u32;
        }
        if self.previous_flows.is_none() && self.flows.needs != needs {
            next.previous_flows =
                Some(self.flows).filter(|old| old.needs != <[Needs; 4]>::default());
            next.flows = Generation { number: self.flows.number + 1, needs };
        }
        next
    }

    pub fn traffic_pin(&self) -> String {
        format!("traffic-{}", self.backends)
    }

    pub fn gauges_pin(&self) -> String {
        format!("gauges-{}", self.backends)
    }

    /// Whether a pin is a map of some other layout.
    pub fn has_outgrown(&self, pin: &str) -> bool {
        let current = [
            Some(self.flows.pin()),
            self.previous_flows.map(|old| old.pin()),
            Some(self.traffic_pin()),
            Some(self.gauges_pin()),
        ];
        ["flows-", "traffic-", "gauges-"].iter().any(|kind| pin.starts_with(kind))
            && !current.contains(&Some(pin.to_owned()))
    }
}
