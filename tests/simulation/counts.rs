//! How often the simulation reached each situation. One that it never reaches, it does not test.

use std::fmt;

macro_rules! situations {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Count { $($name),* }

        const ALL: &[Count] = &[$(Count::$name),*];
    };
}

situations! {
    Elections, HandOvers, Commits, Truncations, Snapshots, StagedChunks, DivergedSnapshots, ResumedSnapshots, Trims,
    MemberChanges, Repairs, ReadsFromDisk, FullLanes, Bounces, SessionChanges,
    Crashes, CrashesInMidWrite, PowerCuts, Leaves, Pauses, Cuts, BrokenConnections, Strays,
    HungDisks, Stalls, FlippedBits, Wipes, Renunciations, Joins, Outages,
    TopicsCreated, ReplicasDestroyed, Acknowledged, Deduplicated, NotWritten,  UnknownOutcomes,
    Confirmed, Consumed, FullDisks, StartsMoved, Rewrites, Purges, TablesCompared,
    JobsDone, Redeliveries, DeadLetters, QueueFailovers,
    OffsetsCommitted, Shares, QuietFailovers,
    MovesAskedFor, MovesFinished, ReplicasMovedAway, Rebuilds, Drains, Removals,
    TransactionsEnded, AbortsSkipped, MarkersOvertaken, FencedProducers,
    KeyedWrites, UnexpectedOffsets,
}

pub struct Counts([u64; ALL.len()]);

impl Counts {
    pub fn new() -> Self {
        Self([0; ALL.len()])
    }

    pub fn note(&mut self, count: Count) {
        self.0[count as usize] += 1;
    }

    pub fn of(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub fn add(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(sum, more)| *sum += more);
    }

    pub fn unreached(&self) -> Vec<Count> {
        let all = ALL.iter().copied();
        all.filter(|&count| self.of(count) == 0).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = ALL.iter().zip(self.0);
        lines.try_for_each(|(count, times)| writeln!(f, "{times:>12} {count:?}"))
    }
}
