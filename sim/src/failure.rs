//! Reporting a scenario that breaks an invariant.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fencepost_models::Violation;
use serde::Serialize;

use crate::cluster::SIM_2;
use crate::story::Story;
use crate::sweep::{Failures, unless_hung};
use crate::{Run, Scenario, Subject, Sweep};

/// An entry of the field `failures`.
#[derive(Serialize)]
pub struct Failure {
    pub protocol: &'static str,
    pub seed: u64,
    pub invariant: &'static str,
    pub problem: String,
    pub file: Option<PathBuf>,
    pub steps: usize,
    /// The heading and the story.
    pub story: String,
}

/// Runs a scenario, or gives `None` if the run never ends.
pub fn play(subject: &Subject, scenario: &Scenario) -> Result<Option<Run>, String> {
    let (subject, scenario) = (subject.clone(), scenario.clone());
    unless_hung(Duration::from_secs(60), move || subject.run(&scenario)).transpose()
}

impl Failure {
    /// The failure of a run, if it failed. `origin` follows the seed in the heading.
    pub fn of(
        subject: &Subject,
        scenario: &Scenario,
        run: Option<&Run>,
        origin: &str,
    ) -> Option<Self> {
        let (violation, lines): (Violation, _) = match run {
            Some(run) => {
                (run.finding.clone()?.violation, Story::new(subject, scenario, run).text())
            }
            None => (SIM_2.broken("the run never ended"), String::new()),
        };
        let Scenario { seed, .. } = *scenario;
        let plant = scenario.plant.as_ref().map(|name| format!(" with {name} planted"));
        let story = format!(
            "{violation}\n{} seed {seed}{}{origin}\n\n{lines}",
            subject.name,
            plant.unwrap_or_default()
        );
        let (invariant, problem) = (violation.invariant.id, violation.problem);
        Some(Self {
            protocol: subject.name,
            seed,
            invariant,
            problem,
            file: None,
            steps: scenario.size(),
            story,
        })
    }
}

#[cfg(feature = "cli")]
impl Failure {
    /// Notes the scenario's file, and how the command line replays it.
    pub fn saved_as(mut self, file: &Path, is_forceable: bool) -> Self {
        let replay = format!("{} replay {}", crate::cli::program(), shell_word(file));
        self.story += &format!("\nreplay:       {replay}\n");
        if is_forceable {
            self.story += &format!("on Postgres:  {replay} --postgres\n");
        }
        Self { file: Some(file.into()), ..self }
    }
}

/// A failure that was shrunk and saved.
pub struct Saved {
    pub file: PathBuf,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub is_forceable: bool,
    /// The failure, or a complaint that the scenario did not fail alike when it was run again.
    pub failure: Result<Failure, String>,
}

impl Saved {
    /// Shrinks the failures of one invariant, and saves the smallest in `folder`.
    pub fn smallest(
        sweep: &Sweep,
        subject: &Subject,
        failures: &Failures,
        folder: &Path,
    ) -> Result<Self, String> {
        let (scenario, size) = sweep.smallest(subject, failures);
        let plant = sweep.plant.as_ref().map(|name| format!("-{name}")).unwrap_or_default();
        let file = folder.join(format!("{}-{}{plant}.json", subject.name, scenario.seed));
        scenario.save(&file).map_err(|error| error.to_string())?;

        let invariant = failures.violation.invariant;
        let has_hung = failures.shortest[0].0 == usize::MAX && invariant == SIM_2;
        let run = if has_hung { None } else { play(subject, &scenario)? };
        let others = match failures.count - 1 {
            0 => String::new(),
            others => format!(" ({others} more seeds broke it)"),
        };
        let origin = format!(", shrunk from {size} steps to {}{others}", scenario.size());
        let failure = Failure::of(subject, &scenario, run.as_ref(), &origin)
            .filter(|failure| failure.invariant == invariant.id)
            .ok_or_else(|| {
                format!("{} broke {} once, but not again", file.display(), invariant.id)
            });
        Ok(Self { file, is_forceable: scenario.cluster.forceable, failure })
    }
}

/// A path as one word of a shell command.
pub fn shell_word(path: &Path) -> String {
    let word = path.display().to_string();
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
