//! A protocol: tables, and the commands that work on them.

use alloc::sync::Arc;
use core::fmt::Debug;

use crate::storage::{Sequence, Table};
use crate::{AnyCommand, AnyOutcome};

/// What a protocol stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The protocol's name.
    pub name: &'static str,
    /// The version of these tables, from 1.
    pub version: u32,
    /// The oldest version whose clients may keep running once these tables are installed.
    pub oldest_client: u32,
    /// Its tables. Protocols may share one.
    pub tables: &'static [&'static Table],
    /// Its sequences.
    pub sequences: &'static [&'static Sequence],
}

/// A set of commands and their tables. [`protocol!`](crate::protocol) implements it.
pub trait Protocol: 'static {
    /// What the protocol stores.
    const LAYOUT: Layout;
    /// The name of every call.
    const CALLS: &'static [&'static [&'static str]];

    /// Any of the protocol's commands.
    type Call: Clone + Debug + Send + Sync;
    /// Any of the protocol's commands, with its outcome: what a spec judges.
    type Event: Clone + Debug + Send + Sync;

    /// The command, if it is one of this protocol's.
    fn call(command: &dyn AnyCommand) -> Option<Self::Call>;

    /// The command with its outcome, if it is one of this protocol's.
    fn event(command: &dyn AnyCommand, outcome: &dyn AnyOutcome) -> Option<Self::Event>;

    /// The command and the outcome of an event.
    fn split(event: Self::Event) -> (Arc<dyn AnyCommand>, Arc<dyn AnyOutcome>);

    /// Reads the call of this name, or gives `None` if the protocol has none.
    fn parse(
        name: &str,
        json: &serde_json::Value,
    ) -> Option<Result<Arc<dyn AnyCommand>, serde_json::Error>>;
}

/// Declares a [`Protocol`], with the enums `Call` and `Event` over its commands.
///
/// ```text
/// protocol! {
///     /// Seats for shows.
///     pub struct Seats = "seats", version 1;
///     tables [Show, Seat];
///     sequences [];
///     commands [Reserve, Cancel];
/// }
/// ```
///
/// A later version may add tables, indexes and optional columns. If replicas of an earlier one may
/// run beside it, say so: `version 2, oldest client 1;`.
#[macro_export]
macro_rules! protocol {
    (
        $(#[$meta:meta])* $vis:vis struct $name:ident = $text:literal, version $version:literal
            $(, oldest client $oldest:literal)?;
        tables [$($table:ty),* $(,)?];
        sequences [$($sequence:expr),* $(,)?];
        commands [$($command:ident),+ $(,)?];
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        $vis struct $name;

        #[doc = concat!("Any command of [`", stringify!($name), "`].")]
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, clippy::large_enum_variant)]
        $vis enum Call {
            $($command($command)),+
        }

        #[doc = concat!("Any command of [`", stringify!($name), "`], with its outcome.")]
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, clippy::large_enum_variant)]
        $vis enum Event {
            $($command($command, <$command as $crate::Command>::Outcome)),+
        }

        const _: () = {
            use ::core::{option::Option, result::Result};
            use $crate::__macro::{Arc, serde::Deserialize, serde_json};
            use $crate::{AnyCommand, AnyOutcome};

            impl $crate::Protocol for $name {
                const LAYOUT: $crate::Layout = $crate::Layout {
                    name: $text,
                    version: $version,
                    oldest_client: [$($oldest,)? $version][0],
                    tables: &[$(<$table as $crate::storage::Record>::TABLE),*],
                    sequences: &[$(&$sequence),*],
                };
                const CALLS: &'static [&'static [&'static str]] =
                    &[$(<$command as $crate::Command>::NAMES),+];

                type Call = Call;
                type Event = Event;

                fn call(command: &dyn AnyCommand) -> Option<Call> {
                    None$(.or_else(|| command.get().cloned().map(Call::$command)))+
                }

                fn event(command: &dyn AnyCommand, outcome: &dyn AnyOutcome) -> Option<Event> {
                    Some(match Self::call(command)? {
                        $(Call::$command(call) => Event::$command(call, outcome.get().cloned()?)),+
                    })
                }

                fn split(event: Event) -> (Arc<dyn AnyCommand>, Arc<dyn AnyOutcome>) {
                    match event {
                        $(Event::$command(call, outcome) => (Arc::new(call), Arc::new(outcome))),+
                    }
                }

                fn parse(
                    name: &str,
                    json: &serde_json::Value,
                ) -> Option<Result<Arc<dyn AnyCommand>, serde_json::Error>> {
                    $(if <$command as $crate::Command>::NAMES.contains(&name) {
                        return Some($command::deserialize(json).map(|call| Arc::new(call) as _));
                    })+
                    None
                }
            }
        };
    };
}
