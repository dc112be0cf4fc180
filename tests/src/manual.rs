//! Compiles the examples in the manual.

macro_rules! pages {
    ($($name:ident),*) => {$(
        #[doc = include_str!(concat!("../../docs/", stringify!($name), ".md"))]
        mod $name {}
    )*};
}
pages!(access, audit, budget, client, connections, journal, log, queue, quota);

#[doc = include_str!("../../README.md")]
mod readme {}
