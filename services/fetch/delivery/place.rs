//! Chooses a file's name in the destination, so that it replaces nothing that may be an only copy.

use super::{Content, Fault};
use crate::{base::Reason, fetch::name::tagged};

/// How often another writer may take the name that was about to be ours.
const RACES: usize = 16;

/// Tells one stored version from any other, however alike their bytes.
pub type Mark = u128;

/// A copy that we stored while its source stayed on the host, and so may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnCopy {
    /// The number in its name, or 0.
    pub number: u32,
    pub mark: Mark,
}

pub struct Placed {
    pub name: Vec<u8>,
    pub renamed: bool,
    /// The same bytes were there already.
    pub found: bool,
    pub own: Option<OwnCopy>,
}

/// A place for files. Its methods run on a thread of their own, and may block.
pub trait Store {
    type Prepared;

    /// Does what must come before the files get their names.
    fn prepare(&self, files: &[&Content]) -> Vec<Result<Self::Prepared, Fault>>;

    /// Stores a file in one step, if the name is free or, given `over`, still has that mark. Returns
    /// the new mark, or `None` if it may not.
    async fn put(
        &self,
        file: &Content,
        prepared: &Self::Prepared,
        name: &[u8],
        over: Option<Mark>,
    ) -> Result<Option<Mark>, Fault>;

    async fn is_taken(&self, name: &[u8]) -> Result<bool, Fault>;

    /// Whether `name` holds these very bytes. If so it may now become the only copy, so it is made
    /// durable, and its mark changes so that whoever stored it can no longer replace it.
    async fn adopt(&self, file: &Content, name: &[u8]) -> Result<bool, Fault>;

    /// Makes every name that was put or adopted durable.
    fn seal(&self) -> Result<(), Fault>;
}

pub async fn place<S: Store>(
    store: &S,
    file: &Content,
    prepared: &S::Prepared,
    name: &[u8],
    own: Option<OwnCopy>,
) -> Result<Placed, Fault> {
    let numbered = |number| {
        if number == 0 {
            name.to_vec()
        } else {
            tagged(name, format_args!("~{number}"))
        }
    };
    let placed = |number, mark: Option<Mark>| Placed {
        name: numbered(number),
        renamed: number != 0,
        found: mark.is_none(),
        own: mark.map(|mark| OwnCopy { number, mark }),
    };
    if let Some(OwnCopy { number, mark }) = own
        && let mark @ Some(_) = store
            .put(file, prepared, &numbered(number), Some(mark))
            .await?
    {
        return Ok(placed(number, mark));
    }
    for _ in 0..RACES {
        if let mark @ Some(_) = store.put(file, prepared, name, None).await? {
            return Ok(placed(0, mark));
        }
        if store.adopt(file, name).await? {
            return Ok(placed(0, None));
        }
        // A file that comes again after a crash is the last that was stored under its name.
        let last = last_taken(async |number| store.is_taken(&numbered(number)).await).await?;
        if last > 0 && store.adopt(file, &numbered(last)).await? {
            return Ok(placed(last, None));
        }
        if let mark @ Some(_) = store.put(file, prepared, &numbered(last + 1), None).await? {
            return Ok(placed(last + 1, mark));
        }
    }
    Err(Fault::new(
        Reason::InUse,
        "another writer keeps taking the name that it would get",
    ))
}

/// A taken number, or 0, whose successor is free. It doubles and halves, since a name that comes
/// back every minute soon has many versions.
async fn last_taken(is_taken: impl AsyncFn(u32) -> Result<bool, Fault>) -> Result<u32, Fault> {
    let (mut taken, mut free) = (0, 1);
    while free < 1 << 31 && is_taken(free).await? {
        (taken, free) = (free, free * 2);
    }
    while free - taken > 1 {
        let middle = taken.midpoint(free);
        match is_taken(middle).await? {
            true => taken = middle,
            false => free = middle,
        }
    }
    Ok(taken)
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn last_of_a_run_of_numbers_is_found() {
        for count in (0..70).chain([1_000_000]) {
            let last = super::last_taken(async |number| Ok(number <= count)).await;
            assert_eq!(last, Ok(count));
        }
    }
}
