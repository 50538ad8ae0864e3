//! Time as the caller tells it: real on a server, virtual in a simulation.

use std::{fmt, ops, time::Duration};

/// Microseconds since the Unix epoch, or since the start of a simulation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    /// Later than anything, and the end of what has no known end.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn from_secs(seconds: u64) -> Self {
        Self::default() + Duration::from_secs(seconds)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// Shows a duration by its two largest units, as in `4m 12s`.
pub struct Span(pub Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (large, small) = match self.0.as_secs() {
            0 if !self.0.is_zero() => return write!(f, "{}ms", self.0.as_millis()),
            s @ 0..60 => return write!(f, "{s}s"),
            s @ 60..3600 => ((s / 60, 'm'), (s % 60, 's')),
            s @ 3600..86_400 => ((s / 3600, 'h'), (s / 60 % 60, 'm')),
            s => ((s / 86_400, 'd'), (s / 3600 % 24, 'h')),
        };
        write!(f, "{}{}", large.0, large.1)?;
        if small.0 > 0 { write!(f, " {}{}", small.0, small.1) } else { Ok(()) }
    }
}
