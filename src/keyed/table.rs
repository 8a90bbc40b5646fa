//! The operations on a key, which `Keyed` and `KeyedQueue` share. Each takes one lock.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::mem;
use std::time::Instant;

use super::stripe::{Entry, Stripe};
use crate::clock::{Deadline, NEVER, When};
use crate::error::{Refusal, Rejected};
use crate::scheduler::Origin;
use crate::sync::{Limit, Permit};
use crate::ticker::Shards;

/// What an insert does if the key has a timer.
#[derive(Clone, Copy)]
pub(super) enum IfPresent {
    Replace,
    ReplaceIfEarlier,
    Keep,
}

/// A key's stripe, and its hash within that.
#[derive(Clone, Copy)]
pub(super) struct KeyHash {
    pub(super) stripe: usize,
    pub(super) hash: u32,
}

impl KeyHash {
    #[inline]
    pub(super) fn new(hasher: &impl BuildHasher, key: &(impl Hash + ?Sized)) -> Self {
        // Mixed, so that a weak hasher still spreads.
        let product = u128::from(hasher.hash_one(key)) * 0x9E37_79B9_7F4A_7C15;
        let mixed = (product >> 64) as u64 ^ product as u64;
        Self { stripe: (mixed >> 58) as usize, hash: (mixed >> 16) as u32 }
    }
}

#[inline]
fn has_key<K: Borrow<Q>, V, Q: Eq + ?Sized>(key: &Q, hash: u32) -> impl Fn(&Entry<K, V>) -> bool {
    move |entry| entry.timer.hash == hash && entry.key.borrow() == key
}

/// The required methods are what the two owners of a key table do differently.
pub(super) trait KeyTable<K, V> {
    fn get_stripes(&self) -> &Shards<Stripe<K, V>>;

    fn get_limit(&self) -> &Limit;

    /// It may block, and is called under no lock.
    fn acquire_permit(&self) -> Result<Permit<'_>, Refusal>;

    /// It is called under a stripe's lock.
    fn is_closed(&self) -> bool;

    /// The stripes' work has come forward, or a key is never due.
    fn notify(&self);

    /// Releases the permit of a key that has been cancelled.
    fn release_cancelled(&self);

    fn capture_origin(&self) -> Origin {
        Origin::default()
    }

    /// A key has been added. It is called under the stripe's lock.
    fn count_added(&self) {}

    /// An insert has added a key, or has been refused. It is called under no lock.
    fn report_insert(&self, _is_added: bool) {}

    #[inline]
    fn insert_key(
        &self,
        KeyHash { stripe, hash }: KeyHash,
        key: K,
        when: When,
        value: V,
        if_present: IfPresent,
    ) -> Result<Option<V>, Rejected<(K, V)>>
    where
        K: Eq,
    {
        // The clock is read during the bucket's cache miss, and before any wait for a permit.
        let (stripes, mut deadline) = (self.get_stripes(), None);
        // What is left in these is dropped outside the lock.
        let (mut new, mut delivered_key) = (Some((key, value, self.capture_origin())), None);
        let mut permit = None;
        let result = loop {
            let insert = |stripe: &mut Stripe<K, V>| {
                stripe.prefetch(hash);
                let deadline = *deadline.get_or_insert_with(|| stripes.timeline.deadline(when));
                let parts = (&mut new, &mut delivered_key);
                self.insert_locked(stripe, hash, deadline, if_present, permit.take(), parts)
            };
            match stripes.update(stripe, insert, || self.notify()) {
                Err(Refusal::MaxPending(_)) => match self.acquire_permit() {
                    Ok(acquired) => permit = Some(acquired),
                    Err(refusal) => break Err(refusal),
                },
                result => break result,
            }
        };
        if deadline == Some(Deadline::Tick(NEVER)) {
            self.notify();
        }
        match (result, new) {
            (Ok(()), Some((_, loser, _))) => Ok(Some(loser)),
            (Err(refusal), Some((key, value, _))) => {
                self.report_insert(false);
                Err(Rejected::new(refusal, (key, value)))
            }
            (_, None) => {
                self.report_insert(true);
                Ok(None)
            }
        }
    }

    /// Takes `new` if it adds the key, and otherwise leaves the value that lost there.
    #[inline(always)]
    fn insert_locked(
        &self,
        stripe: &mut Stripe<K, V>,
        hash: u32,
        deadline: Deadline,
        if_present: IfPresent,
        permit: Option<Permit<'_>>,
        (new, delivered_key): (&mut Option<(K, V, Origin)>, &mut Option<K>),
    ) -> Result<(), Refusal>
    where
        K: Eq,
    {
        let timeline = &self.get_stripes().timeline;
        let (key, value, origin) =
            new.as_mut().expect("it is taken only by an insert that succeeds");
        if self.is_closed() {
            return Err(Refusal::ShutDown);
        }
        if let Some(entry) = stripe.entries.find_mut(hash, has_key(&*key, hash)) {
            let should_replace = match if_present {
                IfPresent::Replace => true,
                IfPresent::ReplaceIfEarlier => {
                    timeline.tick_of(deadline) < stripe.links.get_deadline(entry.timer)
                }
                IfPresent::Keep => false,
            };
            if should_replace {
                stripe.links.move_timer(&mut entry.timer, deadline)?;
                mem::swap(&mut entry.value, value);
                mem::swap(&mut entry.origin, origin);
            }
            return Ok(());
        }

        let permit =
            permit.map_or_else(|| self.get_limit().acquire_permit(Default::default), Ok)?;
        *delivered_key = stripe.remove_delivered(hash, |delivered| delivered.key == *key);
        let timer = stripe.links.create_timer(hash, deadline)?;
        if let Some((key, value, origin)) = new.take() {
            stripe.entries.insert_unique(Entry { key, value, origin, timer });
        }
        permit.transfer();
        self.count_added();
        Ok(())
    }

    #[inline]
    fn cancel_key<Q: Eq + ?Sized>(&self, KeyHash { stripe, hash }: KeyHash, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let mut stripe = self.get_stripes().lock(stripe);
        stripe.prefetch(hash);
        let Some(entry) = stripe.entries.remove(hash, has_key(key, hash)) else {
            let _delivered_key =
                stripe.remove_delivered(hash, |delivered| delivered.key.borrow() == key);
            drop(stripe);
            return None;
        };
        stripe.links.remove_timer(entry.timer);
        drop(stripe);
        self.release_cancelled();
        Some(entry.value)
    }

    #[inline]
    fn reschedule_key<Q: Eq + ?Sized>(
        &self,
        KeyHash { stripe, hash }: KeyHash,
        key: &Q,
        when: When,
    ) -> bool
    where
        K: Borrow<Q>,
    {
        let timeline = &self.get_stripes().timeline;
        let reschedule = |stripe: &mut Stripe<K, V>| {
            stripe.prefetch(hash);
            let deadline = timeline.deadline(when);
            let entry =
                stripe.entries.find_mut(hash, has_key(key, hash)).filter(|_| !self.is_closed());
            entry.is_some_and(|entry| stripe.links.move_timer(&mut entry.timer, deadline).is_ok())
        };
        self.get_stripes().update(stripe, reschedule, || self.notify())
    }

    /// `read` is called under the stripe's lock.
    fn read_key<Q: Eq + ?Sized, R>(
        &self,
        KeyHash { stripe, hash }: KeyHash,
        key: &Q,
        read: impl FnOnce(&Entry<K, V>, &Stripe<K, V>) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
    {
        let stripe = self.get_stripes().lock(stripe);
        stripe.entries.prefetch(hash);
        stripe.entries.find(hash, has_key(key, hash)).map(|entry| read(entry, &stripe))
    }

    fn get_key_deadline<Q: Eq + ?Sized>(&self, hash: KeyHash, key: &Q) -> Option<Instant>
    where
        K: Borrow<Q>,
    {
        let timeline = &self.get_stripes().timeline;
        let tick =
            self.read_key(hash, key, |entry, stripe| stripe.links.get_deadline(entry.timer))?;
        timeline.instant_of_tick(tick)
    }

    fn clone_keys(&self) -> Vec<K>
    where
        K: Clone,
    {
        let mut keys = Vec::with_capacity(self.get_stripes().len());
        for index in self.get_stripes().get_used_shards() {
            keys.extend(
                self.get_stripes().lock(index).entries.iter().map(|entry| entry.key.clone()),
            );
        }
        keys
    }
}

/// The public methods of a type that implements [`KeyTable`] and has a `hasher()`.
macro_rules! key_methods {
    () => {
        /// Sets the key's timer. If it had one, that is replaced, which needs no room, and its
        /// value is returned. Called for each event, it debounces.
        ///
        /// # Errors
        ///
        /// Gives the key and value back if `max_pending` is reached, and after shutdown or close.
        #[inline]
        pub fn insert(
            &self,
            key: K,
            when: impl Into<When>,
            value: V,
        ) -> Result<Option<V>, Rejected<(K, V)>> {
            let hash = KeyHash::new(self.hasher(), &key);
            self.insert_key(hash, key, when.into(), value, IfPresent::Replace)
        }

        /// Sets the key's timer unless it has one. If it has, `value` is returned. Called for each
        /// event, it throttles.
        ///
        /// # Errors
        ///
        /// As for [`insert`](Self::insert).
        pub fn try_insert(
            &self,
            key: K,
            when: impl Into<When>,
            value: V,
        ) -> Result<Option<V>, Rejected<(K, V)>> {
            let hash = KeyHash::new(self.hasher(), &key);
            self.insert_key(hash, key, when.into(), value, IfPresent::Keep)
        }

        /// Sets the key's timer unless it has one for the same tick or an earlier one. If it had
        /// a timer, the value that lost is returned.
        ///
        /// # Errors
        ///
        /// As for [`insert`](Self::insert).
        pub fn insert_if_earlier(
            &self,
            key: K,
            when: impl Into<When>,
            value: V,
        ) -> Result<Option<V>, Rejected<(K, V)>> {
            let hash = KeyHash::new(self.hasher(), &key);
            self.insert_key(hash, key, when.into(), value, IfPresent::ReplaceIfEarlier)
        }

        /// Removes the key's timer and returns its value.
        ///
        /// `None` means that it has none, perhaps because it has just been delivered. In that
        /// case [`Due::again`](crate::Due::again) will not bring it back.
        #[inline]
        pub fn cancel<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
        where
            K: Borrow<Q>,
        {
            self.cancel_key(KeyHash::new(self.hasher(), key), key)
        }

        /// Moves the key's timer. Returns `false` if it has none, and after shutdown or close.
        #[inline]
        pub fn reschedule<Q: Hash + Eq + ?Sized>(&self, key: &Q, when: impl Into<When>) -> bool
        where
            K: Borrow<Q>,
        {
            self.reschedule_key(KeyHash::new(self.hasher(), key), key, when.into())
        }

        /// Whether the key has a timer that has not been delivered.
        pub fn contains_key<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
        where
            K: Borrow<Q>,
        {
            self.read_key(KeyHash::new(self.hasher(), key), key, |_, _| ()).is_some()
        }

        /// When the key is due, rounded to a tick. `None` if it has no timer, or is never due.
        pub fn deadline<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Instant>
        where
            K: Borrow<Q>,
        {
            self.get_key_deadline(KeyHash::new(self.hasher(), key), key)
        }

        /// A clone of the key's value. It is made under a lock, so `V::clone` must not use this table.
        pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
        where
            K: Borrow<Q>,
            V: Clone,
        {
            self.read_key(KeyHash::new(self.hasher(), key), key, |entry, _| entry.value.clone())
        }

        /// The keys that have a timer, in no particular order.
        pub fn keys(&self) -> Vec<K>
        where
            K: Clone,
        {
            self.clone_keys()
        }
    };
}
pub(super) use key_methods;
