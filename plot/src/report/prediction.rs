//! A causal replay's figures beside the recording's, or why it predicts nothing.

use super::subject::Subject;
use crate::canvas::Canvas;
use crate::font::{BODY, HEADING, SMALL};
use crate::shapes::Point;

const COLUMN: f32 = 84.0;
const TABLE_WIDTH: f32 = 4.0 * COLUMN + 48.0;

/// Returns where it ends.
pub fn draw(
    canvas: &Canvas,
    (x, top): Point,
    width: f32,
    subject: &Subject,
    is_brief: bool,
) -> f32 {
    if let Some(why) = subject.analysis.why_no_prediction() {
        return canvas.paragraph((x, top + 8.0), width, &format!("No prediction: {why}"), HEADING);
    }
    if is_brief || subject.analysis.prediction().is_none() {
        return top;
    }
    let top = top + 8.0;
    let table = subject.analysis.beside_recorded();
    let (heading, rows) = table.split_at(1);
    // A long table is folded into as many as fit side by side.
    let height = rows.len().div_ceil((width / TABLE_WIDTH).max(1.0) as usize).max(5);
    let mut bottom = top;
    for (part, rows) in (0_u8..).zip(rows.chunks(height)) {
        let left = x + f32::from(part) * TABLE_WIDTH;
        let mut y = top;
        for (cells, style) in heading.iter().zip([SMALL]).chain(rows.iter().map(|row| (row, BODY)))
        {
            let middle = y + style.line_height() / 2.0;
            canvas.text((left, middle), &cells[0], style);
            for (column, cell) in (2_u8..).zip(&cells[1..]) {
                let right = left + 16.0 + f32::from(column) * COLUMN;
                canvas.text((right - style.width(cell), middle), cell, style);
            }
            y += style.line_height();
        }
        bottom = bottom.max(y);
    }
    bottom
}
