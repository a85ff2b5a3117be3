//! When certificates begin and end.

use crate::{options::identity::written, status::Expiry};
use jiff::Timestamp;
use openssl::{asn1::Asn1Time, asn1::Asn1TimeRef, x509::X509, x509::X509NameRef, x509::X509Ref};

pub const DAY: i64 = 86_400;

/// In seconds since 1970, as all times here are.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

pub fn seconds(time: &Asn1TimeRef) -> i64 {
    let since = Asn1Time::from_unix(0).and_then(|epoch| epoch.diff(time));
    since.map_or(0, |since| i64::from(since.days) * DAY + i64::from(since.secs))
}

pub fn date(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).strftime("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn expiry(name: &X509NameRef, time: &Asn1TimeRef) -> Expiry {
    Expiry { subject: written(name), expires: date(seconds(time)), expires_seconds: seconds(time) }
}

/// Of the certificate in a chain that ends first.
pub fn first_to_end(chain: &[X509]) -> Option<Expiry> {
    chain.iter().map(|one| expiry(one.subject_name(), one.not_after())).min_by_key(|one| one.expires_seconds)
}

pub fn out_of_date(certificate: &X509Ref, now: i64) -> Option<String> {
    let (subject, [begins, ends]) = (
        written(certificate.subject_name()),
        [certificate.not_before(), certificate.not_after()].map(seconds),
    );
    if now < begins {
        let (begins, now) = (date(begins), date(now));
        Some(format!(
            "\"{subject}\" is not valid until {begins}, and it is {now} here; check the clock, or wait"
        ))
    } else {
        (now >= ends).then(|| format!("\"{subject}\" expired on {}; renew it", date(ends)))
    }
}
