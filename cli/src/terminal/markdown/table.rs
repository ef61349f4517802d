//! Lays out a Markdown table for the terminal.

use std::ops::Range;

use pulldown_cmark::{Alignment, Event, Tag, TagEnd};

use super::{
    style::{SourceEvent, StyledSource},
    wrap::{WordWrapper, measure_width},
};

const COLUMN_SEPARATOR: &str = " │ ";

pub struct Table {
    /// In the source.
    pub range: Range<usize>,
    alignments: Vec<Alignment>,
    /// The rendered cells. The first row is the header.
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Returns `None` unless `events` starts with a table. Also if a row has excess cells, which the parser discards.
    pub fn parse(events: &[SourceEvent], styled: &mut StyledSource) -> Option<Self> {
        let (Event::Start(Tag::Table(alignments)), range) = events.first()? else { return None };
        let (mut rows, mut row, mut cell_end) = (Vec::new(), Vec::new(), 0);
        for (event, range) in events {
            match event {
                Event::Start(Tag::TableHead) => styled.update(range.clone(), |style| style.is_bold = true),
                Event::Start(Tag::TableCell) => {
                    let text = &styled.source[range.clone()];
                    let start = range.end - text.trim_start().len();
                    row.push(styled.render(start..start + text.trim().len()));
                    cell_end = range.end;
                }
                Event::End(TagEnd::TableHead | TagEnd::TableRow) => {
                    let excess = styled.source.get(cell_end..range.end).unwrap_or_default();
                    excess.chars().all(|c| c == '|' || c.is_whitespace()).then_some(())?;
                    rows.push(std::mem::take(&mut row));
                }
                Event::End(TagEnd::Table) => break,
                _ => {}
            }
        }
        Some(Self { range: range.clone(), alignments: alignments.clone(), rows })
    }

    /// Renders aligned columns if they fit in `columns`, and otherwise one `Header: value` record per row.
    pub fn render(&self, columns: Option<usize>) -> String {
        let measure_column =
            |index| self.rows.iter().filter_map(|row| row.get(index)).map(|cell: &String| measure_width(cell)).max();
        let widths: Vec<_> = (0..self.alignments.len()).filter_map(measure_column).collect();
        let rule = widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join("─┼─");
        let Some((header, body)) = self.rows.split_first() else { return String::new() };
        if !body.is_empty() && columns.is_some_and(|columns| measure_width(&rule) > columns) {
            return body.iter().map(|row| render_record(header, row, columns)).collect::<Vec<_>>().join("\n");
        }
        let body: String = body.iter().map(|row| self.render_row(row, &widths)).collect();
        format!("{}{rule}\n{body}", self.render_row(header, &widths))
    }

    fn render_row(&self, row: &[String], widths: &[usize]) -> String {
        let cells = row.iter().zip(widths).zip(&self.alignments).map(|((cell, width), alignment)| {
            let padding = width - measure_width(cell);
            let left_padding = match alignment {
                Alignment::Right => padding,
                Alignment::Center => padding / 2,
                Alignment::Left | Alignment::None => 0,
            };
            " ".repeat(left_padding) + cell + &" ".repeat(padding - left_padding)
        });
        cells.collect::<Vec<_>>().join(COLUMN_SEPARATOR).trim_end().to_owned() + "\n"
    }
}

fn render_record(header: &[String], row: &[String], columns: Option<usize>) -> String {
    let mut wrapper = WordWrapper::new(columns);
    let render_field = |(name, value)| wrapper.push(&format!("{name}: {value}")) + &wrapper.end_line() + "\n";
    header.iter().zip(row).map(render_field).collect()
}
