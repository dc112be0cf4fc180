//! What an audit found, sorted by invariant.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fencepost_core::LAYOUTS;
use fencepost_models::exhaustive::Exhausted;
use fencepost_models::{Invariant, Probe, Source, common};
use serde::Serialize;

use super::{Chapter, Replayed};
use crate::Summary;

/// The files in which the simulator checks the common invariants.
const GENERAL_SOURCES: &[&[Source]] =
    &[common::SOURCES, crate::oracle::SOURCES, crate::cluster::SOURCES];

/// What an audit found.
pub struct Evidence {
    /// What it found of each protocol.
    pub checked: Vec<Checked>,
    /// The seeds that it sampled.
    pub seeds: Range<u64>,
    /// The faults that were caught.
    pub catches: Vec<Catch>,
    /// The version of the server that it replayed on, if any.
    pub postgres: Option<String>,
}

/// What an audit found of one protocol.
pub struct Checked {
    pub(super) chapter: Chapter,
    /// The exhaustive check of its spec.
    pub exhausted: Exhausted,
    /// The sample of its code.
    pub sampled: Summary,
    pub(super) replayed: Replayed,
}

/// A planted fault that broke an invariant, on a seed that passes without it.
#[derive(Clone, Debug, Serialize)]
pub struct Catch {
    /// The invariant's number.
    pub invariant: &'static str,
    /// The workload.
    pub protocol: &'static str,
    /// What `--plant` takes.
    pub fault: String,
    /// The seed.
    pub seed: u64,
}

/// The evidence for one invariant.
#[derive(Debug, Serialize)]
pub struct Row {
    /// Its number.
    pub id: &'static str,
    /// Its words.
    pub text: &'static str,
    /// The lines that check it, by file.
    pub lines: BTreeMap<String, Vec<usize>>,
    /// How often the exhaustive check of a spec put it to the test.
    pub exhausted: u64,
    /// How often the sampled runs of the code did.
    pub sampled: u64,
    /// The faults that break it.
    pub faults: Vec<Catch>,
    /// A workload and a seed that exercise it, and that Postgres followed.
    pub replayed: Option<(&'static str, u64)>,
    /// What it lacks, if this audit demands evidence for it.
    pub gaps: Vec<&'static str>,
}

/// The invariants that must have evidence. The common ones are promises of the library as a
/// whole, which no one protocol can exercise in full.
pub(super) fn demanded<'a>(
    chapters: impl IntoIterator<Item = &'a Chapter> + Clone,
) -> BTreeSet<&'static str> {
    let has = |name| chapters.clone().into_iter().any(|chapter| chapter.subject.name == name);
    let shared =
        if LAYOUTS.iter().all(|layout| has(layout.name)) { common::INVARIANTS } else { &[] };
    let own = chapters.into_iter().flat_map(|chapter| chapter.oracle.about.invariants);
    own.chain(shared).map(|invariant| invariant.id).collect()
}

impl Checked {
    /// The protocol's name.
    pub fn name(&self) -> &'static str {
        self.chapter.subject.name
    }
}

impl Evidence {
    /// A row for each invariant, the common ones last.
    pub fn rows(&self) -> Vec<Row> {
        let demanded = demanded(self.checked.iter().map(|checked| &checked.chapter));
        let own = self.checked.iter().flat_map(|checked| {
            let invariants = checked.chapter.oracle.about.invariants.iter();
            invariants.map(|invariant| (*invariant, std::slice::from_ref(checked)))
        });
        let shared = common::INVARIANTS.iter().map(|invariant| (*invariant, &self.checked[..]));
        let row = |(invariant, of): (Invariant, _)| {
            self.row(invariant, of, demanded.contains(invariant.id))
        };
        own.chain(shared).map(row).collect()
    }

    /// Every file that a row may cite.
    pub(super) fn sources(&self) -> BTreeMap<String, &'static Source> {
        let chapters = self.checked.iter().map(|checked| &checked.chapter);
        let own = chapters.flat_map(|chapter| [chapter.oracle.sources, chapter.subject.sources]);
        let all = own.chain(GENERAL_SOURCES.iter().copied()).flatten();
        all.map(|source| (source.path().display().to_string(), source)).collect()
    }

    fn row(&self, invariant: Invariant, of: &[Checked], is_demanded: bool) -> Row {
        let hits = |probes: &BTreeMap<Probe, u64>| -> u64 {
            probes.iter().filter(|(probe, _)| probe.tests == invariant).map(|(_, hits)| hits).sum()
        };
        let lines = self
            .sources()
            .into_iter()
            .map(|(path, source)| (path, source.lines_checking(invariant)));
        let faults = self.catches.iter().filter(|catch| catch.invariant == invariant.id);
        let replayed =
            |checked: &Checked| Some((checked.name(), *checked.replayed.get(invariant.id)?));
        let mut row = Row {
            id: invariant.id,
            text: invariant.text,
            lines: lines.filter(|(_, lines)| !lines.is_empty()).collect(),
            exhausted: of.iter().map(|checked| hits(&checked.exhausted.probes)).sum(),
            sampled: of.iter().map(|checked| hits(&checked.sampled.probes)).sum(),
            faults: faults.cloned().collect(),
            replayed: of.iter().find_map(replayed),
            gaps: Vec::new(),
        };
        if is_demanded {
            row.gaps.extend((row.sampled == 0).then_some("nothing exercised it"));
            row.gaps.extend(row.faults.is_empty().then_some("no fault broke it"));
        }
        row
    }
}
