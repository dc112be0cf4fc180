//! Taking a history down from running clients.

use std::collections::HashMap;
use std::{fmt, sync::Arc, time::Duration};

use fencepost_core::AnyCommand;
use fencepost_pg::platform::CallId;
use fencepost_pg::{Error, Observer, Sighting, Told};
use parking_lot::Mutex;

use super::{Ending, History, Mark, Meanwhile, Operation};

/// Records the calls of any number of clients. Clones share the record.
///
/// Each try whose commit reply was lost is a call of its own, so that a client's repeat of it looks
/// like anybody else's.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Record>>);

struct Record {
    clock: Box<dyn Fn() -> Duration + Send>,
    marks: usize,
    sources: usize,
    tries: Vec<Operation>,
    /// The latest try of each call that may yet take effect.
    latest: HashMap<(usize, CallId), usize>,
}

/// One client's way into a [`Recorder`]. Make it the client's [`Observer`].
#[derive(Clone)]
pub struct Source {
    recorder: Recorder,
    number: usize,
    is_witnessed: bool,
}

/// What a witness below the client saw of the transaction that decided a call.
#[derive(Clone, Debug)]
pub enum Commit {
    /// Its commit is about to be sent, with this outcome.
    Sent(Told),
    /// It committed.
    Succeeded,
    /// It did not.
    Failed,
}

impl Recorder {
    /// A recorder that takes each line's `time` from `clock`.
    pub fn new(clock: impl Fn() -> Duration + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Record {
            clock: Box::new(clock),
            marks: 0,
            sources: 0,
            tries: Vec::new(),
            latest: HashMap::new(),
        })))
    }

    /// A source for one more client. Every call that it never answers has an unknown outcome.
    pub fn source(&self) -> Source {
        let mut record = self.0.lock();
        record.sources += 1;
        Source { recorder: self.clone(), number: record.sources, is_witnessed: false }
    }

    /// A source for a client whose every commit is [witnessed](Source::witness). That settles most
    /// calls that the client never answers, and leaves the checker fewer excuses.
    pub fn witnessed_source(&self) -> Source {
        Source { is_witnessed: true, ..self.source() }
    }

    /// The history so far. A call that has not ended ends now.
    pub fn history(&self) -> History {
        let record = &mut *self.0.lock();
        let (now, mut operations) = (record.mark(), record.tries.clone());
        operations.iter_mut().for_each(|operation| _ = operation.ended.get_or_insert(now));
        History::numbered(operations)
    }
}

impl Record {
    fn mark(&mut self) -> Mark {
        self.marks += 1;
        Mark { line: self.marks, time: (self.clock)().as_micros() as i64 }
    }

    fn end(&mut self, place: usize, ending: Ending) {
        let mark = self.mark();
        self.tries[place].ended.get_or_insert(mark);
        self.tries[place].ending = ending;
    }
}

impl Source {
    /// Notes what became of a call's transaction, whether or not the client learns of it.
    pub fn witness(&self, call: CallId, commit: Commit) {
        let (record, key) = (&mut *self.recorder.0.lock(), (self.number, call));
        let Some(mut place) = record.latest.get(&key).copied() else { return };
        // A try that wrote nothing is never in doubt: if its reply is lost, it just runs again.
        if let (Commit::Sent(_), Some(ended)) = (&commit, record.tries[place].ended) {
            let again = Operation { invoked: ended, ended: None, ..record.tries[place].clone() };
            place = record.tries.len();
            record.tries.push(again);
            record.latest.insert(key, place);
        }
        match (commit, record.tries[place].told().cloned()) {
            (Commit::Sent(told), _) => record.tries[place].ending = Ending::Info(Some(told)),
            (Commit::Succeeded, Some(told)) => record.end(place, Ending::Ok(told)),
            _ => record.tries[place].ending = self.untried(),
        }
    }

    fn untried(&self) -> Ending {
        if self.is_witnessed { Ending::Fail("never committed".into()) } else { Ending::Info(None) }
    }

    fn begin(&self, record: &mut Record, call: CallId, command: Arc<dyn AnyCommand>) {
        let (invoked, ending, meanwhile) = (record.mark(), self.untried(), Meanwhile::default());
        record.latest.insert((self.number, call), record.tries.len());
        record.tries.push(Operation {
            process: 0,
            command,
            invoked,
            ended: None,
            ending,
            meanwhile,
        });
    }
}

impl Observer for Source {
    fn saw(&self, call: CallId, sighting: Sighting) {
        let (record, key) = (&mut *self.recorder.0.lock(), (self.number, call));
        match (sighting, record.latest.get(&key).copied()) {
            (Sighting::Invoked(command), _) => self.begin(record, call, command),
            (Sighting::Doubted(decided), Some(place)) => {
                let Operation { command, ending, .. } = record.tries[place].clone();
                let repeat = decided.as_ref().and_then(|told| command.after_doubt(&*told.outcome));
                record.end(place, if self.is_witnessed { ending } else { Ending::Info(decided) });
                self.begin(record, call, repeat.unwrap_or(command));
            }
            // A try may still be under way, and more may be learnt of it.
            (Sighting::Returned(Err(Error::Unknown(_))), _) | (_, None) => {}
            (Sighting::Returned(result), Some(place)) => {
                let failed = |error: Error| Ending::Fail(error.to_string());
                record.end(place, result.map_or_else(failed, Ending::Ok));
                record.latest.remove(&key);
            }
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.number).finish()
    }
}
