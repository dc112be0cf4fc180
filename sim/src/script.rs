//! Running one piece of code in the simulator, with no faults but those that it asks for.

use std::sync::Arc;

use futures_util::future::{self, FutureExt};
use parking_lot::Mutex;

use crate::scenario::Cluster;
use crate::{Oracle, Part, Program, Replica, Run, Scenario, cluster, oracle};

/// Runs `script` on one replica, on a database whose clock stands still unless it is
/// [moved](Replica::skip), and has `oracles` judge every call. Work may be left unfinished.
pub fn script<F>(oracles: &[Oracle], script: impl FnOnce(Replica) -> F + Send + 'static) -> Run
where
    F: Future<Output = ()> + Send + 'static,
{
    let script = Mutex::new(Some(script));
    let program: Program =
        Arc::new(move |part, replica| match script.lock().take_if(|_| part == Part::Prepare) {
            Some(script) => script(replica).map(Ok).boxed(),
            None => future::ok(()).boxed(),
        });
    let cluster = Cluster { clock_step_ms: 0, connections: 16, ..Cluster::default() };
    let scenario = Scenario::empty("script", 0, cluster, serde_json::Value::Null);
    let mut trace = cluster::run(&scenario, program, None, &[]);
    trace.healed_at = None;
    oracle::judge(trace, oracles)
}
