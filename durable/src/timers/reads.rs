//! The calls that read timers.

use std::collections::BTreeMap;
use std::iter;

use futures_util::stream::{self, Stream, TryStreamExt};

use super::client::Timers;
use crate::error::Error;
use crate::info::{Filter, KindStats, Parked, State, TimerInfo};
use crate::limits::{check_key, check_kind};
use crate::reply::block_on;
use crate::store::{Page, PageQuery, RowName};

/// These bound the memory of a list, and how long it holds up the store's thread at a time.
const PAGE_ROWS: usize = 200;
const PAGE_SCAN_ROWS: i64 = 5000;

impl Timers {
    /// Reads one timer: its state, deadline, attempts, last error and payload.
    pub fn get(&self, kind: &str, key: &str) -> Result<Option<TimerInfo>, Error> {
        block_on(self.get_async(kind, key))
    }

    /// [`get`](Self::get) as a future.
    pub fn get_async(
        &self,
        kind: &str,
        key: &str,
    ) -> impl Future<Output = Result<Option<TimerInfo>, Error>> + Send + use<> {
        let (service, kind, key) = (self.service.clone(), check_kind(kind), check_key(key));
        async move {
            let name: RowName = (kind?.into(), key?.into());
            let query = PageQuery { start: name.clone(), state: None, scan_limit: 1, row_limit: 1 };
            let Page { now, rows } =
                service.send_read(move |store| store.read_page(&query)).await?;
            Ok(rows.into_iter().find(|row| row.name == name).map(|row| row.into_info(now)))
        }
    }

    /// Lists timers by kind and key, reading a page at a time. It ends after an error.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// use std::time::Duration;
    /// use wheelwork_durable::{Filter, ManualClock, Timers};
    ///
    /// let timers = Timers::open_in_memory(ManualClock::new())?;
    /// timers.schedule("order-timeout", "order-17", Duration::ZERO, &17)?;
    /// timers.schedule("order-timeout", "order-18", Duration::from_secs(60), &18)?;
    /// for timer in timers.list(Filter::kind("order-timeout").overdue()) {
    ///     assert_eq!(timer?.key, "order-17");
    /// }
    /// # }
    /// # Ok::<(), wheelwork_durable::Error>(())
    /// ```
    pub fn list(&self, filter: Filter) -> impl Iterator<Item = Result<TimerInfo, Error>> + use<> {
        block_on_stream(self.list_async(filter))
    }

    /// [`list`](Self::list) as a stream.
    pub fn list_async(
        &self,
        filter: Filter,
    ) -> impl Stream<Item = Result<TimerInfo, Error>> + Send + Unpin + use<> {
        let first = (filter.kind.clone().unwrap_or_default().into_bytes(), Vec::new());
        let timers = self.clone();
        let pages = stream::try_unfold(Some(first), move |start: Option<RowName>| {
            let (timers, filter) = (timers.clone(), filter.clone());
            async move {
                let Some(start) = start else { return Ok::<_, Error>(None) };
                let (infos, next) = timers.read_filtered_page(&filter, start).await?;
                Ok(Some((stream::iter(infos.into_iter().map(Ok)), next)))
            }
        });
        Box::pin(pages.try_flatten())
    }

    /// Lists the parked timers, as [`list`](Self::list) does.
    pub fn parked(&self) -> impl Iterator<Item = Result<Parked, Error>> + use<> {
        block_on_stream(self.parked_async())
    }

    /// [`parked`](Self::parked) as a stream.
    pub fn parked_async(&self) -> impl Stream<Item = Result<Parked, Error>> + Send + Unpin + use<> {
        self.list_async(Filter::all().state(State::Parked)).map_ok(Parked::from_info)
    }

    /// Counts the timers of each kind, sorted by kind.
    ///
    /// It reads the whole store in short steps, so a timer that changes meanwhile may be counted in
    /// two states or in none.
    pub fn stats(&self) -> Result<Vec<KindStats>, Error> {
        block_on(self.stats_async())
    }

    /// [`stats`](Self::stats) as a future.
    pub fn stats_async(
        &self,
    ) -> impl Future<Output = Result<Vec<KindStats>, Error>> + Send + use<> {
        let service = self.service.clone();
        async move {
            let (mut kinds, mut next_position) = (BTreeMap::new(), Some(0));
            while let Some(position) = next_position {
                let counts = service.send_read(move |store| store.count_rows(position)).await?;
                for group in counts.groups {
                    group.add_to(kinds.entry(group.kind.clone()).or_default());
                }
                next_position = counts.next_position;
            }
            Ok(kinds.into_iter().map(|(kind, stats)| KindStats { kind, ..stats }).collect())
        }
    }

    /// Also returns where the next page starts.
    async fn read_filtered_page(
        &self,
        filter: &Filter,
        start: RowName,
    ) -> Result<(Vec<TimerInfo>, Option<RowName>), Error> {
        filter.kind.as_deref().map(check_kind).transpose()?;
        let query = PageQuery {
            start,
            state: filter.state,
            scan_limit: PAGE_SCAN_ROWS,
            row_limit: PAGE_ROWS,
        };
        let Page { now, rows } =
            self.service.send_read(move |store| store.read_page(&query)).await?;
        let has_kind = |kind: &[u8]| filter.kind.as_ref().is_none_or(|it| it.as_bytes() == kind);
        // A key holds no NUL, so this is the first name after the last row's.
        let last = rows.last().map(|row| &row.name).filter(|(kind, _)| has_kind(kind));
        let next = last.map(|(kind, key)| (kind.clone(), [key.as_slice(), b"\x01"].concat()));
        let infos =
            rows.into_iter().filter(|row| has_kind(&row.name.0)).map(|row| row.into_info(now));
        Ok((infos.filter(|info| filter.state.is_none_or(|it| it == info.state)).collect(), next))
    }
}

fn block_on_stream<T>(
    stream: impl Stream<Item = Result<T, Error>> + Unpin,
) -> impl Iterator<Item = Result<T, Error>> {
    let mut remaining = Some(stream);
    iter::from_fn(move || {
        let item = block_on(remaining.as_mut()?.try_next()).transpose();
        remaining.take_if(|_| !matches!(item, Some(Ok(_))));
        item
    })
}
