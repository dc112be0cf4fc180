//! The built-in workloads.

pub mod access;
pub mod audit;
pub mod budget;
pub mod gateway;
pub mod journal;
pub mod log;
pub mod queue;
pub mod quota;

use crate::Subject;

/// Every built-in workload.
pub fn all() -> Vec<Subject> {
    vec![
        Subject::of::<journal::JournalWorkload>(),
        Subject::of::<audit::AuditWorkload>(),
        Subject::of::<budget::BudgetWorkload>(),
        Subject::of::<gateway::GatewayWorkload>(),
        Subject::of::<quota::QuotaWorkload>(),
        Subject::of::<access::AccessWorkload>(),
        Subject::of::<log::LogWorkload>(),
        Subject::of::<queue::QueueWorkload>(), // One line a workload.
    ]
}
