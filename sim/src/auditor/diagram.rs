//! Laying out a state diagram.
//!
//! The states stand in a column. An arrow to the next one runs straight down. Any other leaves at
//! a height of its own, on the right if it goes on and on the left if it goes back, and turns in a
//! lane of its own beyond the labels. So no line ever crosses a label.

use serde::Serialize;

/// From, by what, to.
type Arrow = (&'static str, &'static str, &'static str);

/// About the width of a character.
const LETTER: i32 = 7;
const PORT: i32 = 20;
const GAP: i32 = 44;
const LANE: i32 = 14;

/// A diagram whose column stands at x = 0.
#[derive(Debug, Serialize)]
pub struct Diagram {
    left: i32,
    width: i32,
    height: i32,
    half: i32,
    states: Vec<State>,
    arrows: Vec<Route>,
}

#[derive(Debug, Serialize)]
struct State {
    name: &'static str,
    top: i32,
    height: i32,
}

#[derive(Debug, Serialize)]
struct Route {
    from: usize,
    to: usize,
    label: &'static str,
    /// An SVG path.
    path: String,
    /// Where the label begins, or on the left, ends.
    x: i32,
    y: i32,
}

impl Diagram {
    pub fn of(life: &[Arrow]) -> Self {
        let mut names = Vec::new();
        let mut place = |name| {
            names.extend((!names.contains(&name)).then_some(name));
            names.iter().position(|known| *known == name).expect("it was added")
        };
        let route = |&(from, label, to): &Arrow| Route {
            from: place(from),
            to: place(to),
            label,
            path: String::new(),
            x: 0,
            y: 0,
        };
        let mut arrows: Vec<Route> = life.iter().map(route).collect();
        arrows.sort_by_key(|arrow| arrow.from.abs_diff(arrow.to));
        let sides = sides(&arrows);

        let mut bottom = PORT / 2 - GAP;
        let state = |(place, name)| {
            let ports = [-1, 1].map(|side| ends(&arrows, &sides, place, side).len() as i32);
            let (top, height) = (bottom + GAP, PORT * (ports[0].max(ports[1]).max(1) + 1));
            bottom = top + height;
            State { name, top, height }
        };
        let states: Vec<State> = names.iter().copied().enumerate().map(state).collect();
        let half = widest(names.iter().copied()) / 2 + PORT;
        let port = |arrow: usize, is_start: bool, place: usize| {
            let ends = ends(&arrows, &sides, place, sides[arrow]);
            let rank = ends.iter().position(|end| *end == (arrow, is_start));
            states[place].top + PORT * (rank.unwrap_or(0) as i32 + 1)
        };
        let heights = arrows.iter().enumerate();
        let heights: Vec<_> = heights
            .map(|(at, arrow)| (port(at, true, arrow.from), port(at, false, arrow.to)))
            .collect();

        let labels = |is_left: bool| {
            let near = arrows.iter().zip(&sides).filter(|(_, side)| (**side < 0) == is_left);
            half + widest(near.map(|(arrow, _)| arrow.label)) + LANE
        };
        let mut lanes = [labels(true), labels(false)];
        for ((arrow, side), (start, end)) in arrows.iter_mut().zip(sides).zip(heights) {
            if side == 0 {
                let top = states[arrow.to].top;
                (arrow.path, arrow.x, arrow.y) =
                    (format!("M0 {}V{top}", top - GAP), 8, top - GAP / 2 + 2);
            } else {
                let lane = &mut lanes[usize::from(side > 0)];
                *lane += LANE;
                arrow.path = format!("M{0} {start}H{1}V{end}H{0}", side * half, side * *lane);
                (arrow.x, arrow.y) = (side * (half + LANE), start - 4);
            }
        }
        let (left, right) = (-lanes[0] - LANE, lanes[1] + LANE);
        Self { left, width: right - left, height: bottom + PORT / 2, half, states, arrows }
    }
}

/// For each arrow, -1 for the left, 1 for the right, or 0 for straight down.
fn sides(arrows: &[Route]) -> Vec<i32> {
    let side = |(place, arrow): (usize, &Route)| {
        let has_twin =
            arrows[..place].iter().any(|other| (other.from, other.to) == (arrow.from, arrow.to));
        match arrow.to {
            to if to < arrow.from => -1,
            to => i32::from(to != arrow.from + 1 || has_twin),
        }
    };
    arrows.iter().enumerate().map(side).collect()
}

/// The arrows that start or end at one side of a state, from the top, nested so that few cross.
fn ends(arrows: &[Route], sides: &[i32], state: usize, side: i32) -> Vec<(usize, bool)> {
    let mut ends = Vec::new();
    for (place, arrow) in arrows.iter().enumerate().filter(|(place, _)| sides[*place] == side) {
        ends.extend((arrow.from == state).then_some((arrow.to, place, true)));
        ends.extend((arrow.to == state).then_some((arrow.from, place, false)));
    }
    ends.sort_by_key(|&(other, ..)| (other.cmp(&state), std::cmp::Reverse(other)));
    ends.into_iter().map(|(_, place, is_start)| (place, is_start)).collect()
}

fn widest<'a>(texts: impl Iterator<Item = &'a str>) -> i32 {
    texts.map(|text| text.chars().count() as i32 * LETTER).max().unwrap_or(0)
}
