//! What lies below the client's seam, on real Postgres.

mod flights;
mod plans;
mod schema;

use fencepost_core::storage::{Action, Answer, Mode, Patience, Record, Sequence, Statement};
use fencepost_core::transaction::Query;
use fencepost_core::{Layout, Span, Text, Timestamp, table};
use fencepost_pg::platform::{Connection, Failure};
use fencepost_pg::postgres::{Postgres, Schema, Session, connect};
use fencepost_sim::server::Scratch;
use tokio_postgres::Client;

table! {
    pub struct Seat in "se\"ats" {
        show: Text,
        number: i64,
        price: i64,
        held_until: Option<Timestamp>,
    }
    key [show, number],
    index PRICE [show, price],
    index HELD [show, held_until],
    check NotNegative(price),
}

table! {
    pub struct Sale in "sales" {
        number: i64,
        keep_until: Timestamp,
    }
    key [number],
    append_only keep_until,
}

static SALES: Sequence = Sequence { name: "sale's \\ numbers" };

const THEATRE: Layout = Layout {
    name: "theatre",
    version: 1,
    oldest_client: 1,
    tables: &[Seat::TABLE, Sale::TABLE],
    sequences: &[&SALES],
};

const PATIENCE: Patience = Patience { lock: Span::millis(200), idle: Span::millis(60_000) };
const BEGIN: Action = Action::Begin(Mode::Write(PATIENCE));

/// The theatre's tables in a scratch schema.
struct Theatre {
    schema: Schema,
    admin: Client,
    scratch: Scratch,
}

impl Theatre {
    async fn unbuilt() -> Self {
        let scratch = fencepost_tests::scratch().await;
        let schema = Schema::of(scratch.schema(), &[THEATRE]).unwrap();
        Self { schema, admin: connect(scratch.url()).await.unwrap(), scratch }
    }

    async fn new() -> Self {
        let mut theatre = Self::unbuilt().await;
        theatre.schema.migrate(&mut theatre.admin).await.unwrap();
        theatre
    }

    fn platform(&self) -> Postgres {
        Postgres::new(self.scratch.url(), self.schema.clone()).unwrap()
    }

    async fn session(&self) -> Session {
        self.platform().session().await.unwrap()
    }

    /// Fills in `$seats` and `$schema`.
    fn expand(&self, sql: &str) -> String {
        let seats = self.schema.qualify(Seat::TABLE.name);
        sql.replace("$seats", &seats).replace("$schema", self.schema.name())
    }

    async fn execute(&self, sql: &str) {
        self.admin.batch_execute(&self.expand(sql)).await.unwrap();
    }

    async fn seats(&self) -> i64 {
        self.admin.query_one_scalar(&self.expand("SELECT count(*) FROM $seats"), &[]).await.unwrap()
    }
}

fn seat(number: i64, price: i64) -> Seat {
    Seat { show: "a".into(), number, price, held_until: None }
}

fn action(query: impl Query) -> Action {
    query.action().unwrap()
}

async fn send(
    session: &mut Session,
    actions: impl IntoIterator<Item = Action>,
) -> Result<Vec<Answer>, Failure> {
    session
        .send(actions.into_iter().map(|action| Statement { site: "test", action }).collect())
        .await
}
