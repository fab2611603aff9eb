//! What a reply means for its key. Nothing here makes a key missing: only [`Verdict::Nil`] can lead there.

use crate::{
    kvsweep::{
        source::{address::Endpoint, greeting::is_passing},
        store::{
            queue::{SLOTS, Step},
            record::Kind,
        },
    },
    proto::kvsweep::v1::FailureReason,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The value is in the results.
    Value,
    /// Nil, an empty structure, or the type "none".
    Nil,
    Type(Kind),
    UnknownType(Vec<u8>),
    TooLarge,
    /// The answers about the key contradict each other.
    Torn,
    Error(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Found,
    /// A sign that it is absent, to be weighed with the batch's controls.
    Nil,
    /// Ask this in the next pass.
    FollowUp(Step),
    /// Like a follow-up, once the keys of an MGET are grouped by slot.
    CrossSlot,
    /// Ask this of another node in the next pass.
    Redirect {
        step: Step,
        slot: u16,
        target: Endpoint,
        moved: bool,
    },
    /// Ask whether it exists in the next round.
    Doubt,
    /// Ask again in the next round, after a wait.
    Trouble,
    Fail(FailureReason),
}

pub fn judge(step: Step, reply: &Reply) -> Verdict {
    let alone = if step == Step::Many {
        Step::Read(Kind::String)
    } else {
        step
    };
    match (reply, step) {
        (Reply::Value, _) => Verdict::Found,
        (Reply::Nil, Step::Type) => Verdict::Nil,
        // MGET says nil of anything but a string.
        (Reply::Nil, Step::Many) => Verdict::Doubt,
        (Reply::Nil, Step::Read(Kind::Stream)) => Verdict::FollowUp(Step::StreamLength),
        // Either this nil is false or the key has just gone. If all passes say the same, it is doubted.
        (Reply::Nil | Reply::Torn, _) => Verdict::FollowUp(alone),
        (Reply::Type(kind), _) => Verdict::FollowUp(Step::Read(*kind)),
        (Reply::UnknownType(_), _) => Verdict::Fail(FailureReason::UnknownType),
        (Reply::TooLarge, _) => Verdict::Fail(FailureReason::TooLarge),
        (Reply::Error(error), _) => judge_error(step, alone, &String::from_utf8_lossy(error)),
    }
}

fn judge_error(step: Step, alone: Step, error: &str) -> Verdict {
    let (code, details) = error.split_once(' ').unwrap_or((error, ""));
    let redirect = || {
        let (slot, target) = details.split_once(' ')?;
        let slot = slot
            .parse()
            .ok()
            .filter(|slot| usize::from(*slot) < SLOTS)?;
        let moved = code == "MOVED";
        Some(Verdict::Redirect {
            step: if moved { step } else { alone },
            slot,
            target: Endpoint::parse(target)?,
            moved,
        })
    };
    match code {
        "MOVED" | "ASK" => redirect().unwrap_or(Verdict::Trouble),
        "CROSSSLOT" => Verdict::CrossSlot,
        _ if is_passing(code) => Verdict::Trouble,
        // One forbidden or migrating key fails them all.
        _ if step == Step::Many => Verdict::FollowUp(alone),
        "WRONGTYPE" => Verdict::FollowUp(Step::Type),
        "NOPERM" => Verdict::Fail(FailureReason::Denied),
        _ => Verdict::Trouble,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GET: Step = Step::Read(Kind::String);

    #[test]
    fn errors_lead_where_they_should() {
        let redirect = |step, moved| Verdict::Redirect {
            step,
            slot: 7,
            target: Endpoint::Tcp("::1".into(), 9),
            moved,
        };
        for (step, error, verdict) in [
            (Step::Many, "NOPERM no", Verdict::FollowUp(GET)),
            (GET, "NOPERM no", Verdict::Fail(FailureReason::Denied)),
            (Step::Many, "TRYAGAIN later", Verdict::FollowUp(GET)),
            (Step::Many, "LOADING wait", Verdict::Trouble),
            (Step::Many, "MOVED 7 ::1:9", redirect(Step::Many, true)),
            (Step::Many, "ASK 7 ::1:9", redirect(GET, false)),
            (Step::Type, "MOVED 16384 ::1:9", Verdict::Trouble),
            (GET, "WRONGTYPE no", Verdict::FollowUp(Step::Type)),
            (Step::Type, "ERR Connection refused", Verdict::Trouble),
        ] {
            assert_eq!(judge(step, &Reply::Error(error.into())), verdict, "{error}");
        }
    }

    #[test]
    fn only_type_gives_a_nil_that_counts() {
        for step in [Step::Many, Step::StreamLength]
            .into_iter()
            .chain(Kind::ALL.map(Step::Read))
        {
            assert_ne!(judge(step, &Reply::Nil), Verdict::Nil);
        }
        assert_eq!(judge(Step::Type, &Reply::Nil), Verdict::Nil);
    }
}
