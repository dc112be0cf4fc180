//! Benchmarks of Fencepost beside its peers.
//!
//! A [`case::Case`] has Fencepost's side and any number of peers. A side is a function from an empty
//! [`database::Database`] to a [`load::Measurement`]: it sets up, hands one call to [`load::Load`],
//! and then checks that the work was really done. The [`runner`] takes the sides in turns.

pub mod case;
pub mod cases;
pub mod chart;
pub mod database;
mod link;
pub mod load;
pub mod payload;
pub mod peers;
pub mod report;
pub mod runner;
pub mod wide;
