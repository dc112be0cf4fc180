//! The text of a spec, for the auditor's report to point into.

use std::path::{Path, PathBuf};

use crate::Invariant;

/// A source file, as it was compiled. [`sources!`](crate::sources) makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The file that listed it.
    pub listed_in: &'static str,
    /// Its path from that file's folder.
    pub name: &'static str,
    /// What it holds.
    pub text: &'static str,
}

/// Lists [`Source`] files, by their paths from the folder of the current one.
#[macro_export]
macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        &[$($crate::Source { listed_in: file!(), name: $name, text: include_str!($name) }),+]
    };
}

impl Source {
    /// Its path, as the compiler gives it.
    pub fn path(&self) -> PathBuf {
        Path::new(self.listed_in).with_file_name(self.name)
    }

    /// The lines, from 1, that check an invariant: those that name `QUE_3` for `QUE-3`, other than
    /// to import it, declare it or give it a probe.
    pub fn lines_checking(&self, invariant: Invariant) -> Vec<usize> {
        let name = invariant.id.replace('-', "_");
        let mut is_in_import = false;
        let mut checks = |line: &str| {
            let is_import = is_in_import || line.starts_with("use ");
            is_in_import = is_import && !line.ends_with(';');
            let words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
            let is_declared =
                line.starts_with(&format!("{name} =")) || line.contains(&format!(" tests {name}:"));
            !is_import
                && !is_declared
                && !line.starts_with("//")
                && words.into_iter().any(|word| word == name)
        };
        let lines = (1..).zip(self.text.lines());
        lines.filter(|(_, line)| checks(line.trim())).map(|(number, _)| number).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::ALL_1;

    #[test]
    fn only_checks_are_cited() {
        let text = "use a::{\n  ALL_1,\n};\nALL_1 = \"ALL-1\"\nX tests ALL_1: \"x\";\n\
                    // ALL_1\nrequire!(ALL_10, a);\nrequire!(ALL_1, a);\n";
        let source = Source { listed_in: "src/mod.rs", name: "spec.rs", text };
        assert_eq!(source.lines_checking(ALL_1), [8]);
        assert_eq!(source.path(), Path::new("src/spec.rs"));
    }
}
