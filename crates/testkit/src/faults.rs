use std::{thread::sleep, time::Duration};

use bytes::Bytes;
use fastrand::Rng;

use crate::http::{Delivery, Request, Response};

/// Longer than the stall limit that tests give cartage.
const STALL: Duration = Duration::from_secs(4);

/// What a network or a store can do to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Delay,
    Stall,
    Drip,
    CutBody,
    FlipRequestBit,
    FlipResponseBit,
    SlowDown,
    ErrorInside200,
    ApplyThenFail,
    ApplyThenHangUp,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::Delay,
        Self::Stall,
        Self::Drip,
        Self::CutBody,
        Self::FlipRequestBit,
        Self::FlipResponseBit,
        Self::SlowDown,
        Self::ErrorInside200,
        Self::ApplyThenFail,
        Self::ApplyThenHangUp,
    ];

    pub fn can_strike(self, request: &Request) -> bool {
        match self {
            Self::Delay | Self::Stall | Self::SlowDown => true,
            Self::Drip | Self::CutBody | Self::FlipResponseBit => request.method == "GET",
            Self::FlipRequestBit => request.method == "PUT" && !request.body.is_empty(),
            Self::ErrorInside200 => request.method == "POST" || request.header("x-amz-copy-source").is_some(),
            Self::ApplyThenFail | Self::ApplyThenHangUp => !matches!(&*request.method, "GET" | "HEAD"),
        }
    }

    pub fn strike(self, request: &Request, pass: &dyn Fn(&Request) -> Response, rng: &mut Rng) -> Response {
        match self {
            Self::Delay => (sleep(Duration::from_millis(rng.u64(20..200))), pass(request)).1,
            Self::Stall if request.method != "GET" || rng.bool() => {
                (sleep(STALL), Response::default().delivered(Delivery::HangUp)).1
            }
            Self::Stall | Self::CutBody => {
                let response = pass(request);
                let at = rng.usize(..response.body.len().max(1));
                response.delivered(if self == Self::Stall { Delivery::StallAfter(at) } else { Delivery::CutAfter(at) })
            }
            Self::Drip => pass(request).delivered(Delivery::Drip(Duration::from_millis(50))),
            Self::FlipRequestBit => pass(&Request { body: flip(&request.body, rng), ..request.clone() }),
            Self::FlipResponseBit => {
                let response = pass(request);
                Response { body: flip(&response.body, rng), ..response }
            }
            Self::SlowDown => Response::s3_error(503, "SlowDown"),
            Self::ErrorInside200 => Response::s3_error(200, "InternalError"),
            Self::ApplyThenFail => (pass(request), Response::s3_error(500, "InternalError")).1,
            Self::ApplyThenHangUp => pass(request).delivered(Delivery::HangUp),
        }
    }
}

fn flip(body: &Bytes, rng: &mut Rng) -> Bytes {
    let mut body = body.to_vec();
    let at = rng.usize(..body.len().max(1));
    body.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8));
    body.into()
}
