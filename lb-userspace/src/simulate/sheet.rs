//! A comparison for people, which the table and the chart both show.

use comfy_table::{CellAlignment, Table, presets};

pub struct Sheet {
    pub title: String,
    /// What the rows are.
    pub subject: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
    pub notes: Vec<&'static str>,
}

pub struct Row {
    pub name: &'static str,
    pub figures: Vec<Figure>,
}

pub struct Figure {
    pub value: f64,
    pub digits: String,
    /// A longer run would make it larger.
    pub unbounded: bool,
}

impl Figure {
    pub fn number(value: f64) -> Self {
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        let digits =
            if value < 1e5 { format!("{value:.decimals$}") } else { format!("{value:.1e}") };
        Self { value, digits, unbounded: false }
    }

    pub fn percent(value: f64) -> Self {
        Self { value, digits: format!("{:.1}%", value * 100.0), unbounded: false }
    }

    pub fn none() -> Self {
        Self { value: 0.0, digits: "-".to_owned(), unbounded: false }
    }

    pub fn label(&self) -> String {
        format!("{}{}", self.digits, if self.unbounded { "*" } else { "" })
    }
}

impl Sheet {
    pub fn text(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header([self.subject].iter().chain(self.columns).map(|name| name.to_uppercase()));
        for row in &self.rows {
            let figures = row.figures.iter().map(Figure::label);
            table.add_row([row.name.to_owned()].into_iter().chain(figures).collect::<Vec<_>>());
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        format!("{}\n\n{}\n\n{}", self.title, table.trim_fmt(), self.notes.join("\n"))
    }
}
