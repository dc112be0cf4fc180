//! What administrators do to accounts.

use fencepost_core::{Id, Span};
use fencepost_pg::quota::{Actor, Change, Class, Opening, Policy, Status};
use serde::{Deserialize, Serialize};

use super::{HELD, amount};
use crate::{Dice, Replica, Work};

/// An administrative call.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    /// One of two operators, or one of two provisioners.
    by: u8,
    /// An identity that other calls may have too.
    id: Option<u8>,
    pub(super) edit: Edit,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Edit {
    /// With this balance, or else as a provisioner may.
    Create(Option<u64>),
    Status(Status),
    Class(Class),
    Deposit(u64),
    Schedule(Option<u64>),
    Rules(Rules),
}

/// An account's policy, in seconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Rules {
    divisor: u32,
    minimum: u64,
    longest: u32,
    grace: u32,
    retention: u32,
}

impl Rules {
    pub const USUAL: Self = Self { divisor: 2, minimum: 1, longest: 300, grace: 30, retention: 60 };

    pub fn draw(dice: &mut Dice) -> Self {
        Self {
            divisor: dice.pick(&[1, 1, 2, 3, 1_000]),
            minimum: dice.pick(&[1, 1, 3, 50]),
            longest: dice.pick(&[1, 2, 300]),
            grace: dice.pick(&[0, 0, 1, 30]),
            retention: dice.pick(&[60, 60, 86_400]),
        }
    }

    pub fn policy(self, account: &str) -> Policy {
        let seconds = |count: u32| Span::seconds(count.into());
        // Holders are held to account at the end, so nothing of theirs may be pruned.
        let retention = if account == HELD { Span::MAX } else { seconds(self.retention.max(60)) };
        let grace = seconds(self.grace);
        let (divisor, minimum) = (self.divisor.max(1), amount(self.minimum.max(1)));
        Policy { divisor, minimum, longest: seconds(self.longest.max(1)), grace, retention }
    }
}

impl Order {
    /// Any call, with amounts from `amounts`.
    pub fn draw(amounts: &[u64], dice: &mut Dice) -> Self {
        let mut by = dice.weighted(&[10, 4, 1, 1]) as u8;
        let edit = match dice.weighted(&[3, 6, 1, 8, 3, 1]) {
            0 if dice.chance(70) => {
                by = dice.pick(&[0, 2, 2, 2]);
                Edit::Create(None)
            }
            0 => Edit::Create(Some(dice.pick(amounts))),
            1 if dice.chance(65) => {
                by = dice.pick(&[0, 0, 0, 2, 2, 3]);
                Edit::Status(Status::Active)
            }
            1 => Edit::Status(if dice.chance(12) { Status::Closed } else { Status::Suspended }),
            2 => Edit::Class(dice.pick(&[Class::Assured, Class::BestEffort])),
            3 => Edit::Deposit(dice.pick(amounts)),
            4 => Edit::Schedule(dice.chance(65).then(|| dice.pick(amounts))),
            _ => Edit::Rules(Rules::draw(dice)),
        };
        Self { by, id: dice.chance(35).then(|| dice.below(3) as u8), edit }
    }

    /// A change of status or class, by an operator.
    pub fn republishing(dice: &mut Dice) -> Self {
        let edit = match dice.weighted(&[12, 8, 1, 6]) {
            3 => Edit::Class(dice.pick(&[Class::Assured, Class::BestEffort])),
            place => Edit::Status([Status::Active, Status::Suspended, Status::Closed][place]),
        };
        Self { by: 0, id: None, edit }
    }

    /// Makes the call.
    pub async fn give(self, replica: &Replica, account: &str) -> Work {
        let by = match self.by {
            0 => Actor::operator("ops"),
            1 => Actor::operator("billing"),
            2 => Actor::provisioner("signup"),
            _ => Actor::provisioner("ops"),
        };
        let change = match self.edit {
            Edit::Create(balance) => {
                Change::Create(balance.map(amount).map(Opening::active).unwrap_or_default())
            }
            Edit::Status(status) => Change::SetStatus { status },
            Edit::Class(class) => Change::SetClass { class },
            Edit::Deposit(units) => Change::Deposit { amount: amount(units) },
            Edit::Schedule(allowance) => Change::SetSchedule { allowance: allowance.map(amount) },
            Edit::Rules(rules) => Change::SetPolicy(rules.policy(account)),
        };
        let id = self.id.map_or_else(|| replica.fresh_id(), |id| Id::from(u128::from(id)));
        replica.quota().admin(by).change_once(id, account, change).await?;
        Ok(())
    }
}
