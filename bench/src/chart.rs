//! The ratios as bars on a logarithmic scale, each with a tick at its goal.

use crate::report::Comparison;

const ROW: usize = 22;
/// Where a ratio of 1 lies, and how far each doubling moves a bar's end.
const EVEN: f64 = 330.0;
const DOUBLING: f64 = 56.0;

pub fn svg(comparisons: &[Comparison]) -> String {
    let x = |ratio: f64| EVEN + ratio.clamp(0.05, 32.0).log2() * DOUBLING;
    let rows = comparisons.iter().filter_map(|it| Some((it, it.ratio?, it.goal?, it.peer_name?)));
    let bars = rows.zip((2 * ROW..).step_by(ROW)).map(|((row, ratio, goal, peer), y)| {
        let (case, left, width) = (&row.case, x(ratio).min(EVEN), (x(ratio) - EVEN).abs());
        let colour = if ratio >= goal { "#2b7bba" } else { "#e08a1e" };
        format!(
            "<g transform='translate(0 {y})'><text x='8'>{case}</text>\
             <rect x='{left:.0}' y='-12' width='{width:.0}' height='15' fill='{colour}'/>\
             <path d='M{:.0} -15v21' stroke='black' stroke-width='2'/>\
             <text x='670' text-anchor='end'>{ratio:.2}x</text><text x='680'>{peer}</text></g>\n",
            x(goal)
        )
    });
    let bars: Vec<String> = bars.collect();
    let height = (bars.len() + 3) * ROW;
    let grid = [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0].map(|ratio| {
        let (x, length) = (x(ratio), height - 2 * ROW);
        format!(
            "<text x='{x}' y='18' text-anchor='middle'>{ratio}x</text>\
             <path d='M{x} 24v{length}' stroke='#ddd'/>\n"
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='{height}' \
         font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n\
         {}{}<text x='8' y='{}'>Right of 1x, Fencepost is faster. A tick marks the goal, and an \
         orange bar is short of it.</text>\n</svg>\n",
        grid.concat(),
        bars.concat(),
        height - 6
    )
}
