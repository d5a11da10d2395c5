//! Which rows are shown, in what order, and the keys that change that.

use std::{cmp::Reverse, collections::HashSet, ops::ControlFlow};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::board::{Board, Measure, Row};
use crate::{
    config::Endpoint,
    control::status::{Backend, Health},
};

/// With more services than this, each starts folded.
const FEW_SERVICES: usize = 8;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Order {
    Config,
    Rate(Measure),
    Active,
    Trouble,
}

impl Order {
    fn next(self) -> Self {
        match self {
            Self::Config => Self::Rate(Measure::Connections),
            Self::Rate(Measure::Connections) => Self::Rate(Measure::Packets),
            Self::Rate(Measure::Packets) => Self::Rate(Measure::Bits),
            Self::Rate(Measure::Bits) => Self::Active,
            Self::Active => Self::Trouble,
            Self::Trouble => Self::Config,
        }
    }

    /// What shares and trends are of.
    pub fn measure(self) -> Measure {
        if let Self::Rate(measure) = self { measure } else { Measure::Connections }
    }

    /// The greatest comes first.
    fn rank(self, row: Row, board: &Board) -> [u64; 3] {
        let members = board.members(row).iter();
        match self {
            Self::Config => [0; 3],
            // Floats that are not negative are in the order of their bits.
            Self::Rate(measure) => {
                [board.traffic(row).of(measure).now().map_or(0, f32::to_bits).into(), 0, 0]
            }
            Self::Active => [board.active(row), 0, 0],
            Self::Trouble => [
                (!board.service(row).is_serving()).into(),
                members.clone().filter(|it| it.health != Health::Up).count() as u64,
                members.filter(|it| !it.serving).count() as u64,
            ],
        }
    }
}

pub struct Listing {
    pub order: Order,
    pub reversed: bool,
    pub search: String,
    /// Whether keys go to `search`.
    pub typing: bool,
    pub rows: Vec<Row>,
    pub cursor: usize,
    /// What the cursor was put on. It follows that as rows move.
    chosen: Option<(String, Option<Endpoint>)>,
    /// Services are folded or not as this says, but for the exceptions.
    folded: bool,
    exceptions: HashSet<String>,
    first_shown: usize,
    page: usize,
}

impl Listing {
    pub fn new(board: &Board) -> Self {
        let mut listing = Self {
            order: Order::Config,
            reversed: false,
            search: String::new(),
            typing: false,
            rows: Vec::new(),
            cursor: 0,
            chosen: None,
            folded: board.status.services.len() > FEW_SERVICES,
            exceptions: HashSet::new(),
            first_shown: 0,
            page: 1,
        };
        listing.arrange(board);
        listing
    }

    pub fn selected(&self) -> Option<Row> {
        self.rows.get(self.cursor).copied()
    }

    pub fn is_folded(&self, service: &str) -> bool {
        self.folded != self.exceptions.contains(service)
    }

    /// Scrolls as little as keeps the cursor in sight, and returns the rows that are.
    pub fn scroll(&mut self, height: usize) -> Vec<Row> {
        self.page = height.max(1);
        let last = self.cursor.min(self.rows.len().saturating_sub(self.page));
        self.first_shown =
            self.first_shown.min(last).max(self.cursor.saturating_sub(self.page - 1));
        self.rows.iter().skip(self.first_shown).take(height).copied().collect()
    }

    /// Rows are places in one status, so this must follow each update of the board.
    pub fn arrange(&mut self, board: &Board) {
        let search = self.search.to_lowercase();
        let services =
            (0..board.status.services.len()).map(|service| Row { service, backend: None });
        self.rows.clear();
        for row in self.sorted(services, board) {
            let service = board.service(row);
            let is_found = service.name.to_lowercase().contains(&search)
                || service.vips.iter().any(|vip| vip.to_string().contains(&search));
            let is_open = is_found && !self.is_folded(&service.name);
            let backends = service.backends.iter().enumerate().filter(|(_, backend)| {
                is_open || !is_found && backend.endpoint().to_string().contains(&search)
            });
            let backends =
                self.sorted(backends.map(|(index, _)| Row { backend: Some(index), ..row }), board);
            if is_found || !backends.is_empty() {
                self.rows.push(row);
                self.rows.extend(backends);
            }
        }
        let followed = self.chosen.as_ref().and_then(|(service, backend)| {
            self.rows.iter().position(|&row| {
                board.backend(row).map(Backend::endpoint) == *backend
                    && board.service(row).name == *service
            })
        });
        self.cursor = followed.unwrap_or(self.cursor).min(self.rows.len().saturating_sub(1));
    }

    fn sorted(&self, rows: impl Iterator<Item = Row>, board: &Board) -> Vec<Row> {
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|&row| Reverse(self.order.rank(row, board)));
        if self.reversed {
            rows.reverse();
        }
        rows
    }

    /// It breaks if the key says to quit.
    pub fn press(&mut self, key: KeyEvent, board: &Board) -> ControlFlow<()> {
        use KeyCode::{
            Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up,
        };
        let (cursor, page) = (self.cursor, self.page);
        match key.code {
            Char('c') if key.modifiers == KeyModifiers::CONTROL => return ControlFlow::Break(()),
            Char(_) if key.modifiers.contains(KeyModifiers::CONTROL) => {}
            Char(letter) if self.typing => self.restart(board, |it| it.search.push(letter)),
            Backspace if self.typing => self.restart(board, |it| _ = it.search.pop()),
            Enter if self.typing => self.typing = false,
            Esc => {
                (self.search, self.typing) = (String::new(), false);
                self.arrange(board);
            }
            Char('q') => return ControlFlow::Break(()),
            Char('/') => self.typing = true,
            Char('s') => self.restart(board, |it| it.order = it.order.next()),
            Char('r') => self.restart(board, |it| it.reversed ^= true),
            Up | Char('k') => self.choose(cursor.saturating_sub(1), board),
            Down | Char('j') => self.choose(cursor + 1, board),
            PageUp => self.choose(cursor.saturating_sub(page), board),
            PageDown => self.choose(cursor + page, board),
            Home | Char('g') => self.choose(0, board),
            End | Char('G') => self.choose(usize::MAX, board),
            Left | Char('h') => self.fold(board, |_| true),
            Right | Char('l') => self.fold(board, |_| false),
            Enter | Char(' ') => self.fold(board, |folded| !folded),
            Char('a') => {
                self.folded ^= true;
                self.exceptions.clear();
                self.fold(board, |folded| folded);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// Makes a change after which the top row is the one to see.
    fn restart(&mut self, board: &Board, change: impl FnOnce(&mut Self)) {
        change(self);
        (self.cursor, self.chosen) = (0, None);
        self.arrange(board);
    }

    fn choose(&mut self, cursor: usize, board: &Board) {
        self.cursor = cursor.min(self.rows.len().saturating_sub(1));
        self.chosen = self.selected().map(|row| {
            (board.service(row).name.clone(), board.backend(row).map(Backend::endpoint))
        });
    }

    /// Folds or unfolds the service at the cursor, and puts the cursor on it.
    fn fold(&mut self, board: &Board, change: impl FnOnce(bool) -> bool) {
        let Some(row) = self.selected() else { return };
        let name = &board.service(row).name;
        if change(self.is_folded(name)) == self.folded {
            self.exceptions.remove(name);
        } else {
            self.exceptions.insert(name.clone());
        }
        self.chosen = Some((name.clone(), None));
        self.arrange(board);
    }
}
