//! The calls that run in a caller's own PostgreSQL transaction, written once for both clients.

/// Defines `schedule`, `try_schedule` and `cancel` over the module's `execute`, which returns
/// whether its statement returned a row.
macro_rules! define_calls {
    ($client:ty) => {
        /// [`Timers::schedule`](crate::Timers::schedule) in the caller's transaction.
        ///
        /// # Errors
        ///
        /// If a limit is exceeded, which leaves the transaction usable, or the statement fails.
        pub async fn schedule(
            client: $client,
            kind: &str,
            key: &str,
            when: impl Into<wheelwork::When>,
            payload: &(impl serde::Serialize + ?Sized),
        ) -> Result<(), Error> {
            let (clock, on_conflict) = (&crate::clock::Clock::System, OnConflict::Replace);
            let write = Write::schedule(clock, (kind, key), when.into(), payload, on_conflict)?;
            execute(client, write).await.map(drop)
        }

        /// [`Timers::try_schedule`](crate::Timers::try_schedule) in the caller's transaction.
        ///
        /// # Errors
        ///
        /// As for [`schedule`].
        pub async fn try_schedule(
            client: $client,
            kind: &str,
            key: &str,
            when: impl Into<wheelwork::When>,
            payload: &(impl serde::Serialize + ?Sized),
        ) -> Result<bool, Error> {
            let (clock, on_conflict) = (&crate::clock::Clock::System, OnConflict::KeepUnlessParked);
            let write = Write::schedule(clock, (kind, key), when.into(), payload, on_conflict)?;
            execute(client, write).await
        }

        /// [`Timers::cancel`](crate::Timers::cancel) in the caller's transaction.
        ///
        /// # Errors
        ///
        /// As for [`schedule`].
        pub async fn cancel(client: $client, kind: &str, key: &str) -> Result<bool, Error> {
            execute(client, Write::new(kind, key, Action::Cancel)?).await
        }
    };
}
pub(crate) use define_calls;
