//! Every integration test, in one binary so that they link once and share one Postgres.

mod access;
mod audit;
mod budget;
mod command;
mod command_output;
mod deployment;
mod golden;
mod harness;
mod history;
mod id_text;
mod journal;
mod large_reads;
mod lockstep;
mod log;
mod metrics;
mod outage;
mod postgres;
mod queue;
mod quota;
#[cfg(unix)]
mod scratch_schemas;
mod server;
mod service;
mod specs;
mod stress;
mod tutorial;
