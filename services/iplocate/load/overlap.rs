//! Turns rows, in any order and perhaps overlapping, into segments. The narrowest row wins.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::{
    iplocate::{
        address::{Address, from_number, number},
        error::Unreadable,
        index::Segments,
    },
    proto::iplocate::v1::{self as proto, Overlap, Source as Report},
};

/// In place of a row's `place`, for addresses that no row holds.
pub const GAP: u32 = u32::MAX;

const MOST_LISTED: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Row<const N: usize> {
    pub first: [u8; N],
    pub last: [u8; N],
    pub place: u32,
    pub line: u32,
}

impl<const N: usize> Row<N> {
    fn width(&self) -> u128 {
        number(&self.last) - number(&self.first)
    }

    fn describe(&self) -> proto::Row {
        let text = |address| match N {
            4 => Address::V4(from_number(number(address))).to_string(),
            _ => Address::V6(from_number(number(address))).to_string(),
        };
        proto::Row {
            line: self.line,
            first: text(&self.first),
            last: text(&self.last),
        }
    }
}

/// The segments' ids are the rows' places, or [`GAP`]. Overlaps are added to `report`.
pub fn settle<const N: usize>(
    mut rows: Vec<Row<N>>,
    report: &mut Report,
) -> Result<Segments<N>, Unreadable> {
    rows.sort_unstable_by_key(|row| (number(&row.first), Reverse(number(&row.last)), row.line));
    let overlaps_before = report.overlap_count;
    let mut sweep = Sweep {
        rows: &rows,
        open: BinaryHeap::new(),
        segments: Segments {
            starts: Vec::with_capacity(rows.len() + 1),
            ids: Vec::with_capacity(rows.len() + 1),
        },
    };
    sweep.mark(0, GAP);
    for (at, row) in rows.iter().enumerate() {
        sweep.close_before(number(&row.first));
        if let Some(other) = sweep.winner() {
            report.overlap_count += 1;
            if report.overlaps.len() < MOST_LISTED {
                let mut pair = [other, row];
                pair.sort_by_key(|row| row.width());
                let [narrower, wider] = pair.map(|row| Some(row.describe()));
                report.overlaps.push(Overlap { narrower, wider });
            }
        }
        sweep.open.push(Reverse((row.width(), at)));
        sweep.mark_winner(number(&row.first));
    }
    sweep.close_before(number(&[0xff; N]));
    let segments = sweep.segments;
    if report.overlap_count > overlaps_before {
        refuse_ties(rows)?;
    }
    Ok(segments)
}

/// Walks the addresses upwards, knowing which rows hold the current one.
struct Sweep<'a, const N: usize> {
    rows: &'a [Row<N>],
    /// Widths and positions in `rows`. A row that has ended stays until it comes to the top.
    open: BinaryHeap<Reverse<(u128, usize)>>,
    segments: Segments<N>,
}

impl<'a, const N: usize> Sweep<'a, N> {
    fn winner(&self) -> Option<&'a Row<N>> {
        self.open.peek().map(|Reverse((_, at))| &self.rows[*at])
    }

    /// Ends the rows that stop short of `address`, handing over to the wider ones beneath.
    fn close_before(&mut self, address: u128) {
        while let Some(last) = self.winner().map(|row| number(&row.last))
            && last < address
        {
            while self.winner().is_some_and(|row| number(&row.last) <= last) {
                self.open.pop();
            }
            self.mark_winner(last + 1);
        }
    }

    fn mark_winner(&mut self, start: u128) {
        self.mark(start, self.winner().map_or(GAP, |row| row.place));
    }

    /// Begins a segment, in place of any that begins at the same address.
    fn mark(&mut self, start: u128, place: u32) {
        let (Segments { starts, ids }, start) = (&mut self.segments, from_number(start));
        if starts.last() == Some(&start) {
            starts.pop();
            ids.pop();
        }
        if ids.last() != Some(&place) {
            starts.push(start);
            ids.push(place);
        }
    }
}

/// Among rows of one width, any two that overlap are linked by neighbours that do.
fn refuse_ties<const N: usize>(mut rows: Vec<Row<N>>) -> Result<(), Unreadable> {
    rows.sort_by_key(Row::width);
    let tied =
        |[a, b]: &&[Row<N>; 2]| a.width() == b.width() && b.first <= a.last && a.place != b.place;
    let Some(pair) = rows.array_windows().find(tied) else {
        return Ok(());
    };
    let [a, b] = pair.map(|row| row.describe());
    Err(Unreadable::file(format!(
        "line {} ({}-{}) and line {} ({}-{}) overlap, are equally wide and disagree; \
         remove or correct one",
        a.line, a.first, a.last, b.line, b.first, b.last
    )))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Compares with looking at every row, over 64 addresses from `base`.
    fn check<const N: usize>(ranges: &[(u128, u128, u32)], base: u128) {
        let row = |(&(a, b, place), line): (&(u128, u128, u32), u32)| Row::<N> {
            first: from_number(base + a.min(b)),
            last: from_number(base + a.max(b)),
            place,
            line,
        };
        let rows: Vec<_> = ranges.iter().zip(1..).map(row).collect();
        let overlap =
            |a: &Row<N>, b: &Row<N>| a.line != b.line && a.first <= b.last && b.first <= a.last;
        let tie = |a: &Row<N>, b: &Row<N>| a.width() == b.width() && a.place != b.place;
        let tied = rows
            .iter()
            .any(|a| rows.iter().any(|b| overlap(a, b) && tie(a, b)));

        let mut report = Report::default();
        let settled = settle(rows.clone(), &mut report);
        assert_eq!(settled.is_err(), tied);
        let Ok(Segments { starts, ids }) = settled else {
            return;
        };
        assert!(starts[0] == [0; N] && starts.is_sorted_by(|a, b| a < b));
        assert!(ids.array_windows().all(|[a, b]| a != b));
        for address in (0..64).map(|step| from_number::<N>(base + step)) {
            let holders = rows
                .iter()
                .filter(|r| (r.first..=r.last).contains(&address));
            let expected = holders.min_by_key(|r| r.width()).map_or(GAP, |r| r.place);
            assert_eq!(ids[starts.partition_point(|s| *s <= address) - 1], expected);
        }
        for row in &rows {
            let mut listed = report.overlaps.iter().flat_map(|o| [&o.narrower, &o.wider]);
            let reported = listed.any(|listed| listed.as_ref().unwrap().line == row.line);
            assert_eq!(reported, rows.iter().any(|other| overlap(row, other)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500,
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn narrowest_row_wins_and_every_overlap_is_reported(
            ranges in prop::collection::vec((0..64u128, 0..64u128, 0..3u32), 0..10),
        ) {
            check::<4>(&ranges, 0);
            check::<4>(&ranges, u128::from(u32::MAX) - 63);
            check::<16>(&ranges, u128::MAX - 63);
        }
    }
}
