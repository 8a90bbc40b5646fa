//! Commits the writes of concurrent callers together, and answers each once that is on disk. The
//! writes to one timer commit in the order of their calls.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::clock::StoreReading;
use crate::error::Error;
use crate::reply::Reply;
use crate::store::{Store, StoreError};
use crate::write::Write;

/// The most that one commit takes on, so that claims and renewals get their turn within
/// milliseconds.
pub(super) const MAX_BATCH_WRITES: usize = 1000;
pub(super) const MAX_BATCH_BYTES: usize = 1 << 20;
/// How long a call keeps trying while a lock is in its way.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const LOCKED_RETRY_DELAY: Duration = Duration::from_millis(100);

/// One call's writes. The reply says whether any of them changed a row.
struct Request {
    writes: Vec<Write>,
    reply: Reply<bool>,
    sequence: u64,
    timeout_at: Instant,
    retry_at: Instant,
}

impl Request {
    fn iter_names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.writes.iter().map(|write| (write.kind.as_str(), write.key.as_str()))
    }
}

#[derive(Default)]
pub(super) struct Writer {
    waiting: VecDeque<Request>,
    /// Requests whose commit met a locked row, and those that must follow them, in the order of
    /// their calls. Each goes alone, so that it holds up no other timer.
    contended: Vec<Request>,
    request_count: u64,
}

impl Writer {
    pub fn push(&mut self, writes: Vec<Write>, reply: Reply<bool>) {
        let (now, sequence) = (Instant::now(), self.request_count);
        self.request_count += 1;
        let timeout_at = now + CALL_TIMEOUT;
        self.waiting.push_back(Request { writes, reply, sequence, timeout_at, retry_at: now });
    }

    pub fn get_next_time(&self) -> Option<Instant> {
        let request = self.waiting.front().or_else(|| Some(&self.contended[self.find_retry()?]));
        request.map(|request| request.retry_at)
    }

    /// Commits one batch and retries one contended request. `on_stored` hears of each write that
    /// took effect.
    pub fn step(&mut self, store: &mut dyn Store, mut on_stored: impl FnMut(&Write, StoreReading)) {
        let mut batch = self.take_batch();
        match commit(store, &mut batch, &mut on_stored) {
            Ok(()) => {}
            Err(StoreError::Failed(_)) => self.contended.append(&mut batch),
            Err(StoreError::Busy(error)) => {
                batch.into_iter().rev().for_each(|request| self.waiting.push_front(request));
                let now = Instant::now();
                while let Some(request) = self.waiting.pop_front_if(|it| it.timeout_at <= now) {
                    request.reply.send(Err(error.clone()));
                }
                // A contended request may have to follow one of these.
                if !self.waiting.is_empty() {
                    return self.expire_contended(&error, now);
                }
            }
        }
        // Nobody waits for a dropped call.
        self.contended.retain(|request| !request.reply.is_closed());
        self.contended.sort_by_key(|request| request.sequence);
        let is_due = |&index: &usize| self.contended[index].retry_at <= Instant::now();
        let Some(index) = self.find_retry().filter(is_due) else { return };
        let mut alone = vec![self.contended.remove(index)];
        if let Err(error) = commit(store, &mut alone, &mut on_stored) {
            let (request, now) = (alone.remove(0), Instant::now());
            if now < request.timeout_at {
                self.contended
                    .insert(index, Request { retry_at: now + LOCKED_RETRY_DELAY, ..request });
            } else {
                request.reply.send(Err(error.into_error()));
            }
        }
    }

    fn expire_contended(&mut self, error: &Error, now: Instant) {
        let expired = self.contended.extract_if(.., |request| request.timeout_at <= now);
        expired.for_each(|request| request.reply.send(Err(error.clone())));
    }

    /// The contended request that is next, among those that no earlier one shares a timer with.
    fn find_retry(&self) -> Option<usize> {
        let mut names = HashSet::new();
        let unblocked = self.contended.iter().enumerate().filter(|(_, request)| {
            let is_blocked = request.iter_names().any(|name| names.contains(&name));
            names.extend(request.iter_names());
            !is_blocked
        });
        unblocked.min_by_key(|(_, request)| request.retry_at).map(|(index, _)| index)
    }

    fn take_batch(&mut self) -> Vec<Request> {
        let (mut batch, mut write_count, mut byte_count) = (Vec::new(), 0, 0);
        while write_count < MAX_BATCH_WRITES
            && byte_count < MAX_BATCH_BYTES
            && let Some(request) = self.waiting.pop_front()
        {
            // Futures that time out during an outage would otherwise pile up.
            if !request.reply.is_closed() {
                write_count += request.writes.len();
                byte_count += request.writes.iter().map(Write::count_bytes).sum::<usize>();
                batch.push(request);
            }
        }
        if !self.contended.is_empty() {
            let mut names: HashSet<_> =
                self.contended.iter().flat_map(Request::iter_names).collect();
            let must_follow = batch.iter().map(|request| {
                let is_blocked = request.iter_names().any(|name| names.contains(&name));
                names.extend(request.iter_names().filter(|_| is_blocked));
                is_blocked
            });
            let mut must_follow = must_follow.collect::<Vec<_>>().into_iter();
            self.contended.extend(batch.extract_if(.., |_| must_follow.next() == Some(true)));
        }
        batch
    }
}

/// Answers and removes every request, unless a lock was in the way: then nothing was written.
fn commit(
    store: &mut dyn Store,
    requests: &mut Vec<Request>,
    on_stored: &mut impl FnMut(&Write, StoreReading),
) -> Result<(), StoreError> {
    if requests.is_empty() {
        return Ok(());
    }
    let writes: Vec<&Write> = requests.iter().flat_map(|request| &request.writes).collect();
    match store.write(&writes) {
        Err(error @ (StoreError::Busy(_) | StoreError::Failed(Error::Locked))) => {
            return Err(error);
        }
        Err(StoreError::Failed(error)) => {
            requests.drain(..).for_each(|request| request.reply.send(Err(error.clone())));
        }
        Ok((reading, changed)) => {
            let mut changed = changed.into_iter();
            for Request { writes, reply, .. } in requests.drain(..) {
                let stored = writes.iter().zip(&mut changed).filter(|&(_, is_changed)| is_changed);
                reply.send(Ok(stored.inspect(|(write, _)| on_stored(write, reading)).count() > 0));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use futures_util::FutureExt;

    use super::*;
    use crate::reply::create_reply;
    use crate::store::{Counts, Earliest, Exchange, Exchanged, Page, PageQuery};
    use crate::write::Action;

    /// Fails one `write` for each of `errors`, and records the keys of the later ones.
    #[derive(Default)]
    struct MockStore {
        errors: VecDeque<StoreError>,
        commits: Vec<Vec<String>>,
    }

    impl Store for MockStore {
        fn write(&mut self, writes: &[&Write]) -> Result<(StoreReading, Vec<bool>), StoreError> {
            if let Some(error) = self.errors.pop_front() {
                return Err(error);
            }
            self.commits.push(writes.iter().map(|write| write.key.clone()).collect());
            let reading = StoreReading { store: UNIX_EPOCH, local: Instant::now() };
            Ok((reading, vec![true; writes.len()]))
        }

        fn exchange(&mut self, _: &Exchange) -> Result<Exchanged, StoreError> {
            unreachable!()
        }

        fn find_earliest(&mut self, _: &[&str]) -> Result<Earliest, Error> {
            unreachable!()
        }

        fn read_page(&mut self, _: &PageQuery) -> Result<Page, Error> {
            unreachable!()
        }

        fn count_rows(&mut self, _: i64) -> Result<Counts, Error> {
            unreachable!()
        }

        #[cfg(feature = "metrics")]
        fn list_kinds(&mut self) -> Result<Vec<String>, Error> {
            unreachable!()
        }
    }

    /// Pushes a request whose timeout no test reaches.
    fn push_request(
        writer: &mut Writer,
        keys: &[&str],
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let writes = keys.iter().map(|key| Write::new("job", key, Action::Cancel).unwrap());
        let (reply, result) = create_reply();
        writer.push(writes.collect(), reply);
        writer.waiting.back_mut().unwrap().timeout_at += Duration::from_secs(3600);
        result
    }

    /// Leaves the waiting request contended: its batch and its first retry both meet a locked row.
    fn step_with_locked_row(writer: &mut Writer, store: &mut MockStore) {
        store.errors.extend([Error::Locked.into(), Error::Locked.into()]);
        writer.step(store, |_, _| {});
    }

    #[test]
    fn contended_request_does_not_overtake_an_earlier_one_that_found_the_store_busy() {
        let (mut writer, mut store) = (Writer::default(), MockStore::default());
        let dropped_call = push_request(&mut writer, &["locked"]);
        step_with_locked_row(&mut writer, &mut store);
        let _earlier_call = push_request(&mut writer, &["shared"]);
        let _later_call = push_request(&mut writer, &["shared", "locked"]);
        drop(dropped_call);

        store.errors.push_back(StoreError::Busy(Error::Locked));
        (0..3).for_each(|_| writer.step(&mut store, |_, _| {}));
        assert_eq!(store.commits, [vec!["shared"], vec!["shared", "locked"]]);
    }

    #[test]
    fn contended_request_times_out_while_the_store_is_busy() {
        let (mut writer, mut store) = (Writer::default(), MockStore::default());
        let contended_call = push_request(&mut writer, &["locked"]);
        step_with_locked_row(&mut writer, &mut store);
        writer.contended[0].timeout_at = Instant::now();
        let waiting_call = push_request(&mut writer, &["other"]);

        let busy_error = Error::Database("database is locked".into());
        store.errors.push_back(StoreError::Busy(busy_error.clone()));
        writer.step(&mut store, |_, _| {});
        assert_eq!(contended_call.now_or_never(), Some(Err(busy_error)));
        assert_eq!(waiting_call.now_or_never(), None);
    }
}
