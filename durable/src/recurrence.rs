//! The schedule of a recurring timer, and its stored form.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::deadline::MAX_DELAY;
use crate::error::Error;

const MIN_PERIOD: Duration = Duration::from_millis(1);

/// When a recurring timer runs. See [`Timers::schedule_recurring`](crate::Timers::schedule_recurring).
///
/// It displays as it is stored: `every 300.000000 s`, or `cron Europe/Berlin 0 3 * * *`.
#[derive(Clone, Debug)]
pub struct Recurrence(Schedule);

#[derive(Clone, Debug)]
enum Schedule {
    Every(Duration),
    #[cfg(feature = "cron")]
    Cron(Box<croner::Cron>, jiff::tz::TimeZone),
}

impl Recurrence {
    /// At a fixed rate, first one `period` after it is registered.
    ///
    /// The period counts in whole microseconds. Registering fails unless it is from 1 ms to 1,000
    /// years.
    pub fn every(period: Duration) -> Self {
        Self(Schedule::Every(period))
    }

    /// At the times of a cron `expression` in an IANA `time_zone`. Needs the `cron` feature.
    ///
    /// The expression has five fields, or six with the seconds first. Across a daylight saving
    /// change, a skipped local time runs once just after the gap, and a repeated one runs once. An
    /// expression whose hour is `*` or `*/n` keeps its rate in real time instead.
    ///
    /// # Errors
    ///
    /// If the expression cannot be parsed, or the time zone is unknown.
    ///
    /// ```
    /// let nightly = wheelwork_durable::Recurrence::cron("0 3 * * *", "Europe/Berlin")?;
    /// assert_eq!(nightly.to_string(), "cron Europe/Berlin 0 3 * * *");
    /// # Ok::<(), wheelwork_durable::Error>(())
    /// ```
    #[cfg(feature = "cron")]
    pub fn cron(expression: &str, time_zone: &str) -> Result<Self, Error> {
        use croner::parser::{CronParser, FixedTimeRule};

        let fields: Vec<&str> = expression.split_whitespace().collect();
        let hour = fields.get(if fields.len() > 5 { 2 } else { 1 });
        let rule = match hour {
            Some(hour) if !hour.starts_with('*') => FixedTimeRule::All,
            _ => FixedTimeRule::NoWildcard,
        };
        let parser = CronParser::builder().fixed_time_rule(rule).build();
        let cron = parser.parse(&fields.join(" ")).map_err(|cause| {
            let cause = cause.to_string();
            let cause = cause.escape_debug();
            Error::Invalid(format!("the cron expression {expression:?} is not valid: {cause}"))
        })?;
        let zone =
            jiff::tz::TimeZone::get(time_zone).ok().filter(|zone| zone.iana_name().is_some());
        let zone = zone.ok_or_else(|| {
            Error::Invalid(format!("the time zone {time_zone:?} is not in this machine's database"))
        })?;
        Ok(Self(Schedule::Cron(Box::new(cron), zone)))
    }

    /// Reads what `Display` wrote.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let parse_period = |period: &str| {
            let micros = period.strip_suffix(" s")?.replace('.', "").parse().ok()?;
            Some(Duration::from_micros(micros)).filter(|period| *period >= MIN_PERIOD)
        };
        let recurrence = match text.split_once(' ') {
            Some(("every", period)) => parse_period(period).map(Self::every).map(Ok),
            #[cfg(feature = "cron")]
            Some(("cron", rest)) => {
                rest.split_once(' ').map(|(zone, expression)| Self::cron(expression, zone))
            }
            _ => None,
        };
        recurrence.unwrap_or_else(|| {
            Err(Error::Invalid(format!(
                "this build cannot read the recurrence {text:?}; is the feature `cron` off?"
            )))
        })
    }

    #[cfg_attr(not(feature = "cron"), expect(unused_variables))]
    pub(crate) fn get_first_run(&self, now: SystemTime) -> Result<wheelwork::When, Error> {
        match self.0 {
            Schedule::Every(period) if (MIN_PERIOD..=MAX_DELAY).contains(&period) => {
                Ok(period.into())
            }
            Schedule::Every(period) => Err(Error::Invalid(format!(
                "period must be from 1 ms to 1,000 years, got {period:?}"
            ))),
            #[cfg(feature = "cron")]
            Schedule::Cron(..) => self.get_next_run(now, now).map(Into::into).ok_or_else(|| {
                Error::Invalid(format!("the recurrence {:?} has no future run", self.to_string()))
            }),
        }
    }

    /// The first occurrence after `now`, in the series that has one at `due`.
    pub(crate) fn get_next_run(&self, due: SystemTime, now: SystemTime) -> Option<SystemTime> {
        match &self.0 {
            Schedule::Every(period) => {
                let elapsed = now.duration_since(due).unwrap_or_default().as_micros();
                let period = period.as_micros();
                due.checked_add(Duration::from_micros(((elapsed / period + 1) * period) as u64))
            }
            #[cfg(feature = "cron")]
            Schedule::Cron(cron, zone) => {
                let seconds = crate::clock::to_micros(now.max(due)) / 1_000_000;
                let start = jiff::Timestamp::new(seconds, 0).ok()?;
                let start = jiff::ZonedDateTime::new(start, zone.clone());
                cron.find_next_occurrence(&start, false).ok()?.timestamp().try_into().ok()
            }
        }
    }
}

impl fmt::Display for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Schedule::Every(period) => {
                write!(f, "every {}.{:06} s", period.as_secs(), period.subsec_micros())
            }
            #[cfg(feature = "cron")]
            Schedule::Cron(cron, zone) => {
                write!(f, "cron {} {}", zone.iana_name().unwrap_or_default(), cron.as_str())
            }
        }
    }
}
