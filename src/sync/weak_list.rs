//! Lists of observers that do not keep them alive.

use std::sync::{Arc, Weak};

use super::primitives::Mutex;

/// There can be thousands, so dead ones are pruned only before the list grows.
pub(crate) fn push_weak<T: ?Sized>(list: &mut Vec<Weak<T>>, item: Weak<T>) {
    if list.len() == list.capacity() {
        list.retain(|item| item.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(item);
}

/// The caller uses them outside the lock.
pub(crate) fn upgrade_all<T: ?Sized>(list: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    list.lock().iter().filter_map(Weak::upgrade).collect()
}
