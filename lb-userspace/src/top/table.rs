//! The table of services and backends.

use ratatui::{
    Frame,
    layout::{HorizontalAlignment, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{self, Table},
};

use super::{
    board::{Board, Measure, Row, TREND},
    figures::{brief, filled, latest, trend},
    listing::{Listing, Order},
};
use crate::{
    control::status::{Backend, Health, printable},
    ledger::Admin,
};

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    State,
    Share,
    Weight,
    Probe,
    Rate(Measure),
    Active,
    Trend,
}

/// Each column, its least width, and when it goes if room is short: the highest first.
const COLUMNS: [(Column, u16, u8); 10] = [
    (Column::Name, 17, 0),
    (Column::State, 10, 1),
    (Column::Share, 11, 4),
    (Column::Weight, 6, 8),
    (Column::Probe, 7, 9),
    (Column::Rate(Measure::Connections), 7, 2),
    (Column::Rate(Measure::Packets), 6, 5),
    (Column::Rate(Measure::Bits), 6, 6),
    (Column::Active, 7, 3),
    (Column::Trend, 8, 7),
];
/// A service's name pushes no columns out beyond this. A backend's may, as its end tells it apart.
const LONGEST_CLAIM: usize = 24;

impl Measure {
    pub fn colour(self) -> Color {
        match self {
            Self::Connections => Color::Cyan,
            Self::Packets => Color::Blue,
            Self::Bits => Color::Magenta,
        }
    }

    fn abbreviation(self) -> &'static str {
        match self {
            Self::Connections => "CONN",
            Self::Packets => "PKT",
            Self::Bits => "BIT",
        }
    }
}

/// The columns that fit in `room`, with their widths.
fn fit(room: u16, longest_name: u16) -> Vec<(Column, u16)> {
    let mut columns = COLUMNS.to_vec();
    columns[0].1 = columns[0].1.max(longest_name.min(room * 2 / 3));
    let needed = |columns: &[(Column, u16, u8)]| columns.iter().map(|it| it.1 + 1).sum::<u16>();
    for rank in (1..COLUMNS.len() as u8).rev() {
        if needed(&columns) > room {
            columns.retain(|it| it.2 != rank);
        }
    }
    let mut spare = room.saturating_sub(needed(&columns));
    let growth = [(Column::Trend, TREND as u16), (Column::Share, 21), (Column::Name, room)];
    for (column, most) in growth {
        if let Some((_, width, _)) = columns.iter_mut().find(|it| it.0 == column) {
            let more = spare.min(most.saturating_sub(*width));
            (*width, spare) = (*width + more, spare - more);
        }
    }
    columns.into_iter().map(|(column, width, _)| (column, width)).collect()
}

pub fn draw(frame: &mut Frame, area: Rect, board: &Board, listing: &mut Listing) {
    let rows = listing.scroll(area.height.saturating_sub(1).into());
    let cells = Cells { board, listing };
    let claim = |&row: &Row| {
        let width = cells.name(row).width();
        if row.backend.is_some() { width } else { width.min(LONGEST_CLAIM) }
    };
    let longest_name = rows.iter().map(claim).max().unwrap_or(0);
    let columns = fit(area.width, longest_name as u16);

    let header = columns.iter().map(|&(column, _)| cells.heading(column));
    let rows = rows.into_iter().map(|row| {
        let line = columns.iter().map(|&(column, width)| cells.cell(row, column, width.into()));
        let style = if row.backend.is_none() { Style::new().bold() } else { Style::new() };
        widgets::Row::new(line).style(style)
    });
    let table = Table::new(rows, columns.iter().map(|it| it.1)).header(widgets::Row::new(header));
    frame.render_widget(table, area);
}

/// A backend's state in a word, behind a mark that tells it without colour too.
pub fn state(backend: &Backend) -> (&'static str, &'static str, Color) {
    match (backend.admin, backend.health) {
        (Admin::Disabled, _) => ("■", backend.admin.name(), Color::Yellow),
        (_, Health::Down) => ("×", backend.health.name(), Color::Red),
        (Admin::Draining, _) => ("◐", backend.admin.name(), Color::Yellow),
        (_, Health::Unknown) => ("?", backend.health.name(), Color::Yellow),
        _ if backend.serving => ("●", backend.health.name(), Color::Green),
        _ => ("○", "standby", Color::Reset),
    }
}

/// How many of these backends are up, in the colour of how well that is.
pub fn health<'a>(backends: impl Iterator<Item = &'a Backend>) -> Span<'static> {
    let (up, all) =
        backends.fold((0, 0), |(up, all), it| (up + u32::from(it.health == Health::Up), all + 1));
    let colour = match up {
        0 => Color::Red,
        _ if up < all => Color::Yellow,
        _ => Color::Green,
    };
    format!("{up}/{all} up").fg(colour)
}

struct Cells<'a> {
    board: &'a Board,
    listing: &'a Listing,
}

impl Cells<'_> {
    fn heading(&self, column: Column) -> Line<'static> {
        use HorizontalAlignment::{Left, Right};
        let Listing { order, reversed, .. } = *self.listing;
        let of = order.measure().abbreviation();
        let (text, alignment, sorts) = match column {
            Column::Name => ("   SERVICE".to_owned(), Left, None),
            Column::State => ("STATE".to_owned(), Left, Some(Order::Trouble)),
            Column::Share => (format!("{of} SHARE"), Left, None),
            Column::Weight => ("WEIGHT".to_owned(), Right, None),
            Column::Probe => ("PROBE".to_owned(), Right, None),
            Column::Rate(it) => (format!("{}/S", it.abbreviation()), Right, Some(Order::Rate(it))),
            Column::Active => ("ACTIVE".to_owned(), Right, Some(Order::Active)),
            Column::Trend => ("TREND".to_owned(), Right, None),
        };
        let heading = if sorts == Some(order) {
            format!("{}{text}", if reversed { '↑' } else { '↓' }).bold()
        } else {
            text.dim()
        };
        Line::from(heading).alignment(alignment)
    }

    fn name(&self, row: Row) -> Line<'static> {
        let service = &self.board.service(row).name;
        let (indent, name) = match self.board.backend(row) {
            Some(backend) => ("   ", backend.endpoint().to_string()),
            None if self.listing.is_folded(service) => ("▸ ", printable(service)),
            None => ("▾ ", printable(service)),
        };
        if self.listing.selected() == Some(row) {
            Line::from_iter(["▌".cyan(), indent.into(), name.reversed()])
        } else {
            Line::from_iter([" ".into(), indent.dim(), name.into()])
        }
    }

    fn state(&self, row: Row) -> Span<'static> {
        let service = self.board.service(row);
        match self.board.backend(row).map(state) {
            Some((mark, word, colour)) => format!("{mark} {word}").fg(colour),
            None if service.is_serving() => health(service.backends.iter()),
            None => "no backend".red(),
        }
    }

    fn share(&self, row: Row, width: usize) -> Line<'static> {
        let measure = self.listing.order.measure();
        let share = self.board.share(row, measure);
        let percent = share.map_or_else(|| "-".to_owned(), |it| format!("{:.0}%", it * 100.0));
        let length = width - "100% ".len();
        let bar = filled(share.unwrap_or(0.0), length);
        Line::from_iter([
            format!("{percent:>4} ").into(),
            "━".repeat(bar).fg(measure.colour()),
            "─".repeat(length - bar).dim(),
        ])
    }

    fn cell(&self, row: Row, column: Column, width: usize) -> Line<'static> {
        let (traffic, backend) = (self.board.traffic(row), self.board.backend(row));
        let number = match column {
            Column::Name => return self.name(row),
            Column::State => return self.state(row).into(),
            Column::Share => return self.share(row, width),
            Column::Trend => {
                let measure = self.listing.order.measure();
                return trend(traffic.of(measure), width).fg(measure.colour()).into();
            }
            Column::Weight => backend.map(|it| it.weight.to_string()).unwrap_or_default(),
            Column::Probe => backend
                .and_then(|it| it.probe_microseconds)
                .map(|time| format!("{}ms", brief(time as f32 / 1000.0)))
                .unwrap_or_default(),
            Column::Rate(measure) => latest(traffic.of(measure)),
            Column::Active => brief(self.board.active(row) as f32),
        };
        Line::from(if number == "0" { number.dim() } else { number.into() }).right_aligned()
    }
}
