//! Weir's times beside a peer's, as a picture.

use std::fmt::{Error, Write};

use super::measure::Figures;

const LEFT: f64 = 215.0;
const LONGEST_BAR: f64 = 400.0;
const ROW: usize = 46;

pub fn bars(workloads: &[(&str, Figures)], peer: &str) -> Result<String, Error> {
    let longest = workloads.iter().map(|(_, it)| it.0.max(it.1[0])).fold(0.0, f64::max);
    let height = 44 + ROW * workloads.len();
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{LEFT}" y="22" font-weight="bold">Nanoseconds a packet in ipip. Shorter is better.</text>
"#
    );
    let peer: String = peer.chars().filter(|it| it.is_alphanumeric()).collect();
    for (top, (name, Figures(ours, theirs))) in (38..).step_by(ROW).zip(workloads) {
        writeln!(
            svg,
            r#"<text x="{}" y="{}" text-anchor="end">{name}</text>"#,
            LEFT - 10.0,
            top + 22
        )?;
        let label = format!("Weir {ours:.0} ({:.1}x)", theirs[0] / ours);
        let pair = [
            (top, *ours, "#0072b2", label),
            (top + 18, theirs[0], "#b0b0b0", format!("{peer} {:.0}", theirs[0])),
        ];
        for (y, time, colour, label) in pair {
            let width = time / longest * LONGEST_BAR;
            writeln!(
                svg,
                r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="16" fill="{colour}"/>"#
            )?;
            writeln!(svg, r#"<text x="{:.0}" y="{}">{label}</text>"#, LEFT + width + 6.0, y + 13)?;
        }
    }
    Ok(svg + "</svg>\n")
}
