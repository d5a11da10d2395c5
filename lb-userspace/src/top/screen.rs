//! The whole screen, around the table.

use ratatui::{
    Frame,
    crossterm::style::Colored,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Borders, Padding, Paragraph, RenderDirection, Sparkline, Wrap},
};

use super::{
    board::{Board, History, Measure},
    figures::{brief, latest, scaled},
    listing::Listing,
    table,
};
use crate::{
    cli::counted,
    control::status::{Status, printable},
    kernel::Hook,
};

pub fn draw(frame: &mut Frame, board: &Board, listing: &mut Listing) {
    let area = frame.area();
    let notices = notices(board);
    // The table has the first claim on a small terminal.
    let graphs_height = if area.height < 18 || area.width < 60 { 0 } else { area.height / 8 + 2 };
    let selection = selection(board, listing);
    let is_long = selection.width() >= area.width.into();
    let footer_height = if area.height < 10 { 0 } else { 4 + u16::from(is_long) };
    let heights = [1, notices.len() as u16, graphs_height.min(10)].map(Length).into_iter().chain([
        Fill(1),
        Length(footer_height),
        Length(1),
    ]);
    let [title_area, notices_area, graphs_area, table_area, footer_area, keys_area] =
        Layout::vertical(heights).areas(area);

    frame.render_widget(title(&board.status), title_area);
    frame.render_widget(Paragraph::new(notices), notices_area);
    graphs(frame, graphs_area, board);
    table::draw(frame, table_area, board, listing);
    footer(frame, footer_area, board, listing, selection);
    frame.render_widget(keys(listing), keys_area);

    if board.outage.is_some() {
        frame.buffer_mut().set_style(graphs_area.union(footer_area), Style::new().dim());
    }
    // Under NO_COLOR, crossterm turns each change of colour into a reset, which would undo bold too.
    if Colored::ansi_color_disabled() {
        frame.buffer_mut().set_style(area, Color::Reset);
    }
}

/// Parts of one line, with dots between them.
fn joined<'a>(lead: Span<'a>, parts: impl IntoIterator<Item = Span<'a>>) -> Line<'a> {
    let parts = parts.into_iter().flat_map(|part| [" · ".dim(), part]).skip(1);
    [lead, " ".into()].into_iter().chain(parts).collect()
}

fn title(status: &Status) -> Line<'_> {
    let services = counted(status.services.len(), "service").into();
    let backends = table::health(status.services.iter().flat_map(|it| &it.backends));
    let interfaces = status.interfaces.iter().map(|interface| {
        interface.to_string().fg(match interface.xdp {
            Some(Hook::Native) => Color::Reset,
            Some(Hook::Generic) => Color::Yellow,
            None => Color::Red,
        })
    });
    let etcd = status.etcd.iter().map(|etcd| printable(&etcd.to_string()).into());
    let parts = [services, backends].into_iter().chain(interfaces).chain(etcd);
    joined(" weir ".cyan().reversed().bold(), parts)
}

fn notices(board: &Board) -> Vec<Line<'_>> {
    let notice = |text: &str| Line::from(format!(" {}", printable(text)));
    match &board.outage {
        Some(why) => vec![
            notice("Waiting for the daemon. These are its last numbers").red().bold(),
            notice(why).red(),
        ],
        None => board.status.notices().map(|text| notice(&text).yellow()).collect(),
    }
}

fn graphs(frame: &mut Frame, area: Rect, board: &Board) {
    let traffic = Measure::ALL.map(|measure| (board.total.of(measure), measure.colour()));
    let histories = traffic.into_iter().chain([(&board.drops, Color::Red)]);
    let areas: [Rect; 4] = Layout::horizontal([Fill(1); 4]).areas(area);
    for ((unit, area), (history, colour)) in
        ["conn/s", "packets/s", "bits/s", "drops/s"].into_iter().zip(areas).zip(histories)
    {
        graph(frame, area, unit, history, colour);
    }
}

fn graph(frame: &mut Frame, area: Rect, unit: &str, history: &History, colour: Color) {
    let [width, height] = [area.width, area.height].map(|it| usize::from(it.saturating_sub(2)));
    let (bars, peak) = scaled(history, width, height * 8);
    let plain = Style::new().not_dim();
    let title = [format!(" {}", latest(history)).fg(colour).bold(), format!(" {unit} ").into()];
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Style::new().dim())
        .title(Line::from_iter(title).style(plain))
        .title_bottom(Line::from(format!(" peak {} ", brief(peak))).right_aligned());
    let graph = Sparkline::default()
        .data(bars.into_iter().map(|bar| bar as u64))
        .max(height as u64 * 8)
        .direction(RenderDirection::RightToLeft)
        .fg(colour);
    frame.render_widget(graph, block.inner(area));
    frame.render_widget(block, area);
}

fn footer(frame: &mut Frame, area: Rect, board: &Board, listing: &Listing, selection: Line) {
    let place =
        format!(" {}/{} ", (listing.cursor + 1).min(listing.rows.len()), listing.rows.len());
    let rule = Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(Line::from(place).right_aligned())
        .padding(Padding::left(1));
    let [above, below] = Layout::vertical([Fill(1), Length(2)]).areas(rule.inner(area));
    frame.render_widget(rule, area);
    frame.render_widget(Paragraph::new(selection).wrap(Wrap { trim: true }), above);
    frame.render_widget(Paragraph::new(vec![drops(board), flows(&board.status)]), below);
}

/// What the table has no room to say of the row at the cursor.
fn selection(board: &Board, listing: &Listing) -> Line<'static> {
    let Some(row) = listing.selected() else {
        let text = if listing.search.is_empty() { "No services" } else { "Nothing matches" };
        return text.yellow().into();
    };
    let service = board.service(row);
    match board.backend(row) {
        Some(backend) => {
            let (_, state, colour) = table::state(backend);
            let name = format!("{} ", backend.endpoint());
            Line::from_iter([name.bold(), state.fg(colour), " ".into(), backend.why().into()])
        }
        None => joined(printable(&service.name).bold(), [service.summary().into()]),
    }
}

/// Those that go on now come first.
fn drops(board: &Board) -> Line<'_> {
    let rate = |reason| board.drops_by_reason.get(reason).copied().unwrap_or(0.0);
    let mut reasons: Vec<_> = board.status.drops.iter().filter(|(_, count)| **count > 0).collect();
    reasons.sort_by(|a, b| rate(b.0).total_cmp(&rate(a.0)).then(b.1.cmp(a.1)));
    let none = reasons.is_empty().then(|| "none".into());
    let parts = reasons.into_iter().map(|(reason, &count)| match rate(reason) {
        0.0 => format!("{reason} {} in all", brief(count as f32)).into(),
        rate => format!("{reason} {}/s", brief(rate)).red(),
    });
    joined("Drops".dim(), parts.chain(none))
}

fn flows(status: &Status) -> Line<'_> {
    let none = status.tables.is_empty().then(|| "not tracked".into());
    let tables = status.tables.iter().map(|table| {
        let (flows, limit) = (table.flows as f32, table.limit as f32);
        let colour = if flows > 0.8 * limit { Color::Yellow } else { Color::Reset };
        format!("{} {} of {}", table.name, brief(flows), brief(limit)).fg(colour)
    });
    let pressure = status.pressure.iter().filter(|(_, count)| **count > 0);
    let pressure =
        pressure.map(|(sign, &count)| format!("{sign} {}", brief(count as f32)).yellow());
    joined("Flows".dim(), tables.chain(none).chain(pressure))
}

fn keys(listing: &Listing) -> Line<'_> {
    let search =
        format!(" /{}{} ", printable(&listing.search), if listing.typing { "▏" } else { "" });
    let keys: &[_] = match (listing.typing, listing.search.is_empty()) {
        (true, _) => &[("enter", "keep"), ("esc", "clear")],
        (false, false) => &[("esc", "clear"), ("↑↓", "move"), ("s", "sort"), ("q", "quit")],
        (false, true) => &[
            ("q", "quit"),
            ("↑↓", "move"),
            ("←→", "fold"),
            ("a", "fold all"),
            ("s", "sort"),
            ("r", "reverse"),
            ("/", "search"),
        ],
    };
    let search = (listing.typing || !listing.search.is_empty()).then(|| search.yellow());
    let keys =
        keys.iter().flat_map(|(key, does)| [format!(" {key}").bold(), format!(" {does} ").dim()]);
    search.into_iter().chain(keys).collect()
}
