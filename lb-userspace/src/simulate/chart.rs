//! A sheet as an SVG chart, with a panel of bars for each column.

use super::sheet::Sheet;

const WIDTH: usize = 880;
const MARGIN: usize = 24;
/// Where the first panel starts, after the rows' names.
const LEFT: usize = 180;
/// Where the first row starts, under the title and the headings.
const TOP: usize = 84;
const ROW: usize = 26;
const NOTE: usize = 18;
/// The room after the longest bar, for its label.
const LABEL: usize = 68;
/// A title of more characters is set smaller, to fit.
const TITLE: usize = 85;

/// The chart brings its own background, so it is legible even where a page's theme is not the
/// browser's.
const STYLE: &str = "\
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 }
.heading { font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
.bar { fill: #3b82c4 }
.unbounded { fill: #d9772b }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .note { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d }
}";

pub fn draw(sheet: &Sheet) -> String {
    let foot = TOP + ROW * (sheet.rows.len() + 1);
    let height = foot + NOTE * sheet.notes.len() + 4;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">"#
        ),
        format!("<title>{}</title>", escape(&sheet.title)),
        format!("<style>\n{STYLE}\n</style>"),
        format!(
            r#"<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>"#,
            WIDTH - 1,
            height - 1
        ),
        format!(
            r#"<text class="title" x="{MARGIN}" y="36" style="font-size: {}px">{}</text>"#,
            16 * TITLE / sheet.title.chars().count().max(TITLE),
            escape(&sheet.title)
        ),
        text("heading", MARGIN, TOP - 12, sheet.subject),
    ];
    for (index, row) in sheet.rows.iter().enumerate() {
        parts.push(text("name", MARGIN, TOP + ROW * index + 13, row.name));
    }
    parts.extend((0..sheet.columns.len()).flat_map(|column| panel(sheet, column)));
    for (index, note) in sheet.notes.iter().enumerate() {
        parts.push(text("note", MARGIN, foot + NOTE * index, note));
    }
    parts.join("\n") + "\n</svg>\n"
}

/// Bars start at zero. An unbounded one runs to the panel's end, and does not set its scale.
fn panel(sheet: &Sheet, column: usize) -> Vec<String> {
    let width = (WIDTH - LEFT - MARGIN / 2) / sheet.columns.len();
    let left = LEFT + width * column;
    let figures = || sheet.rows.iter().map(|row| &row.figures[column]);
    let bounded = figures().filter(|figure| !figure.unbounded).map(|figure| figure.value);
    let headroom = if figures().any(|figure| figure.unbounded) { 1.25 } else { 1.0 };
    let scale = bounded.fold(f64::MIN_POSITIVE, f64::max) * headroom;

    let mut parts = vec![text("heading", left, TOP - 12, sheet.columns[column])];
    for (index, figure) in figures().enumerate() {
        let (class, share) =
            if figure.unbounded { ("unbounded", 1.0) } else { ("bar", figure.value / scale) };
        let (top, length) = (TOP + ROW * index, (share * (width - LABEL) as f64).max(1.0));
        parts.push(format!(
            r#"<rect class="{class}" x="{left}" y="{top}" width="{length:.1}" height="16" rx="2"/>"#
        ));
        parts.push(text("figure", (left as f64 + length + 6.0).round(), top + 13, &figure.label()));
    }
    parts
}

fn text(class: &str, x: impl std::fmt::Display, y: usize, content: &str) -> String {
    format!(r#"<text class="{class}" x="{x}" y="{y}">{}</text>"#, escape(content))
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let printable = text.replace(char::is_control, " ");
    printable.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
