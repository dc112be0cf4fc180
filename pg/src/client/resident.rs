//! Background parts that a client has one of, for as long as it lives.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Client, Shared};

#[derive(Default)]
pub(super) struct Residents(Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>);

/// A client that a background task does not keep alive.
pub(crate) struct WeakClient(Weak<Shared>);

impl WeakClient {
    pub fn upgrade(&self) -> Option<Client> {
        self.0.upgrade().map(Client)
    }
}

impl Client {
    /// This client's `T`, which the first call starts. It must hold the client only weakly.
    pub(crate) fn resident<T: Any + Send + Sync>(&self, start: fn(&Self) -> T) -> Arc<T> {
        let mut residents = self.0.residents.0.lock();
        let resident = residents.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(start(self)));
        resident.clone().downcast().expect("a resident is filed under its type")
    }

    pub(crate) fn downgrade(&self) -> WeakClient {
        WeakClient(Arc::downgrade(&self.0))
    }
}
