//! Caps the series whose labels users choose.

use crate::telemetry::{Family, Labels};

/// Labels count once more for each such length, so that long names cannot swell a page.
const LABEL_BYTES: usize = 128;

/// How many more of one kind of thing may have series.
pub struct Quota {
    kind: &'static str,
    left: usize,
    omitted: usize,
}

impl Quota {
    pub fn new(kind: &'static str, limit: usize) -> Self {
        Self {
            kind,
            left: limit,
            omitted: 0,
        }
    }

    /// Takes all of `count` things with these labels or none, so that no sum over them is short.
    pub fn admits(&mut self, labels: &Labels, count: usize) -> bool {
        let weight = count * (1 + labels.size_bytes() / LABEL_BYTES);
        let fits = weight <= self.left;
        match fits {
            true => self.left -= weight,
            false => self.omitted += count,
        }
        fits
    }

    pub fn report(quotas: impl IntoIterator<Item = Self>) -> Family {
        let help = "Things that have no series, because there are more than metrics_limit.";
        let omitted = quotas.into_iter().map(|quota| (quota.kind, quota.omitted));
        Family::gauge("plait_metrics_omitted", help).by("kind", omitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_counts_for_more_and_what_does_not_fit_is_counted() {
        let mut quota = Quota::new("offsets", 10);
        let [short, long] = [1, 1000].map(|length| Labels::of("group", "g".repeat(length)));
        assert!(!quota.admits(&long, 2));
        assert!(quota.admits(&long, 1));
        assert!(!quota.admits(&short, 3));
        assert!(quota.admits(&short, 2));
        assert_eq!((quota.left, quota.omitted), (0, 5));
    }
}
