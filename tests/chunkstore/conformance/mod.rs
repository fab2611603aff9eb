//! The suite that every back end must pass. One that has a server to start calls [`all`].

mod cases;
mod contract;
mod model;

use std::{sync::Arc, time::Instant};

use haulyard::chunkstore::embedded::Embedded;

use super::rig::Kind;

/// Calls `$then!` with its arguments and every case.
macro_rules! with_cases {
    ($then:ident!($($argument:tt)*)) => {
        $then! { $($argument)*,
            contract::swap_applies_only_to_the_expected_version,
            contract::scan_pages_through_a_prefix_in_order,
            contract::part_reads_back_by_cells_and_is_discarded,
            cases::broken_replacement_leaves_the_old_object,
            cases::chunks_do_not_follow_messages_and_every_range_is_exact,
            cases::upload_resumes_after_collection_and_a_restart,
            cases::upload_started_again_from_zero_drops_what_came_before,
            cases::resume_at_another_position_is_refused,
            cases::superseded_attempt_cannot_reach_the_object,
            cases::commit_whose_reply_is_lost_survives_collection,
            cases::upload_that_was_ended_before_it_knew_it_had_begun_does_not_begin_again,
            cases::hundred_replacements_leave_one_copy,
            cases::swap_that_never_arrived_is_an_error,
            cases::racing_writers_give_one_whole_winner,
            cases::precondition_is_checked_at_commit,
            cases::wrong_size_or_checksum_is_not_committed,
            cases::reader_finishes_an_object_that_was_replaced,
            cases::upload_moves_between_servers,
            cases::read_that_another_server_collects_under_is_aborted,
            cases::quiet_upload_expires,
            model::random_operations_agree_with_a_map,
        }
    };
}

macro_rules! one_by_one {
    ($kind:expr, $($file:ident::$test:ident,)*) => {
        $(
            let began = Instant::now();
            eprint!("{}::{}: ", stringify!($file), stringify!($test));
            Box::pin($file::$test($kind)).await;
            eprintln!("{:.1?}", began.elapsed());
        )*
    };
}

macro_rules! suite {
    ($name:ident, $kind:expr, $($file:ident::$test:ident,)*) => {
        mod $name {
            $(
                #[tokio::test(flavor = "multi_thread")]
                async fn $test() {
                    super::$file::$test($kind).await;
                }
            )*
        }
    };
}

pub const EMBEDDED: Kind = Kind {
    open: |directory| Arc::new(Embedded::open(directory).unwrap()),
    distant: false,
};
const UNRELIABLE: Kind = Kind {
    distant: true,
    ..EMBEDDED
};

with_cases!(suite!(embedded, super::EMBEDDED));
with_cases!(suite!(unreliable, super::UNRELIABLE));

pub async fn all(kind: Kind) {
    with_cases!(one_by_one!(kind));
}
