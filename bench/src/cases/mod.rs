//! The cases, one file for each protocol.

mod budget;
mod journal;
mod log;
mod overload;
mod queue;
mod quota;
mod replay;
mod scale;
mod sim;
mod steady;

use crate::case::Case;

pub fn all() -> Vec<Case> {
    let protocols = [
        sim::cases,
        queue::cases,
        journal::cases,
        log::cases,
        budget::cases,
        quota::cases,
        replay::cases,
        crate::wide::cases,
        scale::cases,
        steady::cases,
        overload::cases,
    ];
    protocols.into_iter().flat_map(|cases| cases()).collect()
}
