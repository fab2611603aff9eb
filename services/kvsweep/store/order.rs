//! The order in which to ask for a run of keys. It changes only the speed.

use super::queue::{Entry, SLOTS};

/// The sort has a bucket for each slot, and as many for numbers.
const BUCKETS: usize = SLOTS;

/// Brings the keys of each slot together, since an MGET holds only one slot. Slots come in bit-reversed
/// order, so that any stretch of keys is spread evenly over the nodes, which own ranges.
pub fn by_slot(entries: &[Entry]) -> Vec<Entry> {
    let ranks = entries
        .iter()
        .map(|entry| entry.slot.unwrap_or(0).reverse_bits() >> 2);
    sort(entries, &Vec::from_iter(ranks))
}

/// Roughly sorts keys that differ only in a number. Such keys are mostly written in that order, so they
/// lie that way in Redis's memory, and reading them so spares it most of its cache misses. Any other
/// list is best left as it is.
pub fn by_number<'a>(
    entries: &[Entry],
    keys: impl Iterator<Item = &'a [u8]>,
) -> Option<Vec<Entry>> {
    if entries.len() < BUCKETS {
        return None;
    }
    let mut keys = keys.peekable();
    let first = keys.peek()?;
    let (head, suffix) = first.split_at(first.iter().rposition(u8::is_ascii_digit)? + 1);
    let prefix = &head[..head
        .iter()
        .rposition(|byte| !byte.is_ascii_digit())
        .map_or(0, |last| last + 1)];

    let mut numbers = Vec::with_capacity(entries.len());
    for key in keys {
        let (before, rest) = key.split_at_checked(prefix.len())?;
        let (digits, after) = rest.split_at(rest.len().checked_sub(suffix.len())?);
        if !(before.iter().eq(prefix)
            && after.iter().eq(suffix)
            && digits.iter().all(u8::is_ascii_digit))
        {
            return None;
        }
        numbers.push(digits.iter().fold(0u64, |number, digit| {
            number
                .wrapping_mul(10)
                .wrapping_add(u64::from(digit - b'0'))
        }));
    }
    let (least, most) = (*numbers.iter().min()?, *numbers.iter().max()?);
    let shift = ((most - least) / BUCKETS as u64)
        .checked_ilog2()
        .map_or(0, |bits| bits + 1);
    Some(sort(
        entries,
        &Vec::from_iter(
            numbers
                .iter()
                .map(|number| ((number - least) >> shift) as u16),
        ),
    ))
}

/// A stable counting sort.
fn sort(entries: &[Entry], ranks: &[u16]) -> Vec<Entry> {
    let mut starts = vec![0u32; BUCKETS];
    ranks
        .iter()
        .for_each(|&rank| starts[usize::from(rank)] += 1);
    let mut total = 0;
    for start in &mut starts {
        total += std::mem::replace(start, total);
    }
    let mut sorted = vec![Entry::default(); entries.len()];
    for (entry, &rank) in entries.iter().zip(ranks) {
        let start = &mut starts[usize::from(rank)];
        sorted[*start as usize] = *entry;
        *start += 1;
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(keys: &[String]) -> Option<Vec<u32>> {
        let entries =
            Vec::from_iter((0..keys.len() as u32).map(|offset| Entry { offset, slot: None }));
        let sorted = by_number(&entries, keys.iter().map(String::as_bytes))?;
        Some(sorted.iter().map(|entry| entry.offset).collect())
    }

    #[test]
    fn only_keys_that_differ_in_one_number_are_sorted() {
        for step in [1, 2, 1 << 50] {
            let mut keys = Vec::from_iter(
                (0..BUCKETS as u64)
                    .rev()
                    .map(|n| format!("v2:user:{}:name", n * step)),
            );
            assert_eq!(order(&keys), Some((0..BUCKETS as u32).rev().collect()));
            for odd in ["v2:user:7f:name", "v2:item:7:name", "v2:user:name", ""] {
                keys[99] = odd.into();
                assert_eq!(order(&keys), None);
            }
        }
    }
}
