use std::time::{Duration, Instant};

use ratatui::{Terminal, backend::TestBackend, buffer::Cell, crossterm::event::KeyCode};
use serde_json::json;

use super::{
    board::{Board, Measure, Row},
    figures::brief,
    listing::Listing,
    screen,
};
use crate::control::status::Status;

/// Each service's name, and for each backend its host number and its count of connections.
fn status(services: &[(&str, &[(u16, u64)])]) -> Status {
    let backend = |&(host, count): &(u16, u64)| {
        json!({
            "address": format!("10.0.{}.{}", host / 256, host % 256), "port": 80, "weight": 1,
            "backup": false, "health": "up", "admin": "enabled", "serving": true, "reason": "",
            "state_seconds": 0, "packets": 0, "bytes": 0, "connections": count, "active": 0,
        })
    };
    let service = |(name, backends): &(&str, &[(u16, u64)])| {
        json!({
            "name": name, "vips": [], "serving_vips": [], "port": "80", "protocol": "tcp",
            "mode": "dsr", "scheduler": "maglev", "snat": [], "gue_port": 0,
            "backends": backends.iter().map(backend).collect::<Vec<_>>(),
        })
    };
    serde_json::from_value(json!({
        "presence": "joined", "reloads": {"succeeded": 0, "failed": 0}, "interfaces": [],
        "services": services.iter().map(service).collect::<Vec<_>>(),
        "announces": false, "retiring": [], "tables": [], "pressure": {}, "drops": {},
    }))
    .unwrap()
}

struct Top(Board, Listing);

impl Top {
    fn new(services: &[(&str, &[(u16, u64)])]) -> Self {
        let board = Board::new(status(services), Instant::now());
        let listing = Listing::new(&board);
        Self(board, listing)
    }

    fn two_seconds_later(&mut self, services: &[(&str, &[(u16, u64)])]) {
        self.0.update(status(services), self.0.taken + Duration::from_secs(2));
        self.1.arrange(&self.0);
    }

    fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            let code = if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
            assert!(self.1.press(code.into(), &self.0).is_continue());
        }
    }

    fn rates(&self) -> Vec<Option<f32>> {
        self.1.rows.iter().map(|&row| self.0.traffic(row).of(Measure::Connections).now()).collect()
    }

    fn screen(&mut self, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen::draw(frame, &self.0, &mut self.1)).unwrap();
        terminal.backend().buffer().content.iter().map(Cell::symbol).collect()
    }
}

#[test]
fn rates_follow_backends_that_move_arrive_or_count_afresh() {
    let mut top = Top::new(&[("web", &[(1, 100), (2, 5000), (3, 70)])]);
    top.two_seconds_later(&[("web", &[(4, 900), (2, 20), (1, 160)])]);
    assert_eq!(top.rates(), [Some(40.0), None, Some(10.0), Some(30.0)]);
    assert_eq!(top.0.share(Row { service: 0, backend: Some(2) }, Measure::Connections), Some(0.75));
}

#[test]
fn the_cursor_stays_on_its_backend_as_the_order_changes_and_outlives_it() {
    let mut top = Top::new(&[("web", &[(1, 0), (2, 0)])]);
    top.press("sj");
    top.two_seconds_later(&[("web", &[(1, 2), (2, 8)])]);
    assert_eq!((top.rates(), top.1.cursor), (vec![Some(5.0), Some(4.0), Some(1.0)], 2));
    top.two_seconds_later(&[]);
    top.press("jl");
    assert!(top.screen(80, 24).contains("No services"));
}

#[test]
fn one_backend_is_found_among_thousands_of_services() {
    let services: Vec<_> = (0..3000).map(|host| (format!("s{host}"), [(host, 0)])).collect();
    let services: Vec<_> = services.iter().map(|(name, it)| (&**name, &it[..])).collect();
    let mut top = Top::new(&services);
    top.press("G");
    assert!(top.screen(80, 24).contains("▌▸ s2999"));
    top.press("a");
    assert_eq!(top.1.rows.len(), 6000);
    top.press("/10.0.7.9:\n");
    assert_eq!(top.1.rows, [None, Some(0)].map(|backend| Row { service: 7 * 256 + 9, backend }));
}

#[test]
fn a_terminal_of_any_size_is_drawn_on() {
    let name = "網".repeat(66);
    let mut top = Top::new(&[(&name, &[(1, 0)])]);
    top.two_seconds_later(&[(&name, &[(1, u64::MAX)])]);
    for width in [0, 1, 2, 17, 40, 60, 80, 500] {
        for height in [0, 1, 2, 5, 10, 18, 200] {
            let screen = top.screen(width, height);
            assert!(width < 17 || height < 5 || screen.contains("10.0.0.1:80"), "{screen}");
        }
    }
}

#[test]
fn numbers_take_five_cells_at_most() {
    let numbers = [0.0, 0.4, 7.0, 999.4, 999.6, 12_345.0, 99_960.0, 4.56e8, 1.8e19];
    assert_eq!(numbers.map(brief).join(" "), "0 0.4 7 999 1.0k 12.3k 100k 456M 18.0E");
}
