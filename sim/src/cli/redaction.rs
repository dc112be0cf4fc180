//! Keeping the password of a connection string out of everything that a command prints or writes.
//!
//! The string may be malformed, and a password may hold any character, so no parser can say where
//! the password ends. Each rule masks as far as it might reach.

use std::env;
use std::ffi::OsString;
use std::ops::Range;

use clap::ArgMatches;

const MASK: &str = "***";

/// The endings of libpq's keywords whose values are secret.
const SECRET_KEYWORDS: [&str; 4] =
    ["password", "oauth_client_secret", "scram_client_key", "scram_server_key"];

/// The arguments that may hold a password: the connection string, and the names of stored data.
const UNRESTRICTED_ARGUMENTS: [&str; 5] = ["postgres", "queue", "keys", "journal", "consumer"];

/// Masks the password of a URL in `text`, and whatever follows `password=`.
pub fn redact_text(text: &str) -> String {
    mask_ranges(text, [find_url_password(text), find_keyword_password(text)])
}

/// Like [`redact_text`], and also masks this process's arguments and `DATABASE_URL` wherever
/// `message` quotes them.
pub fn redact_message(message: &str) -> String {
    let inputs = env::args_os().skip(1).chain(env::var_os("DATABASE_URL"));
    let message = inputs.fold(message.to_owned(), |message, input| {
        let input = input.to_string_lossy();
        let redacted = redact_argument(&input);
        let message = message.replace(&format!("{input:?}"), &format!("{redacted:?}"));
        mask_misparsed_host(message.replace(&*input, &redacted), &input)
    });
    redact_text(&message)
}

/// Masks the passwords in a command line.
pub fn redact_arguments(arguments: impl IntoIterator<Item = OsString>) -> Vec<String> {
    let arguments: Vec<String> =
        arguments.into_iter().map(|argument| argument.to_string_lossy().into()).collect();
    let mut redacted: Vec<_> = arguments.iter().map(|argument| redact_argument(argument)).collect();
    // The shell splits an unquoted URL at each space in its password.
    let is_cut = |text: &String| find_url_password(text).is_some() && !text.contains('@');
    if let Some(first) = arguments.iter().position(is_cut)
        && let Some(piece_count) = arguments[first..].iter().position(|text| text.contains('@'))
    {
        redacted[first + 1..=first + piece_count].fill(MASK.into());
    }
    redacted
}

/// Refuses a password in an argument such as a path or a schema name, which would reach file names,
/// replay hints and SQL.
pub fn refuse_misplaced_password(matches: &ArgMatches) -> Result<(), String> {
    let ids = matches.ids().map(|id| id.as_str()).filter(|id| !UNRESTRICTED_ARGUMENTS.contains(id));
    for value in ids.filter_map(|id| matches.try_get_raw(id).ok()?).flatten() {
        let value = value.to_string_lossy();
        let redacted = redact_text(&value);
        if redacted != value {
            return Err(format!("only --postgres takes a connection string, got {redacted:?}"));
        }
    }
    matches.subcommand().map_or(Ok(()), |(_, matches)| refuse_misplaced_password(matches))
}

/// Like [`redact_text`], and also masks `user:password@host` without a scheme.
fn redact_argument(argument: &str) -> String {
    let find_without_scheme = || {
        let range = argument.find(':')? + 1..argument.rfind('@')?;
        (!argument.contains("://")).then_some(range)
    };
    let url_password = find_url_password(argument).or_else(find_without_scheme);
    mask_ranges(argument, [url_password, find_keyword_password(argument)])
}

fn mask_ranges(text: &str, ranges: [Option<Range<usize>>; 2]) -> String {
    let ranges = ranges.into_iter().flatten().filter(|range| !range.is_empty());
    let mut text = text.to_owned();
    if let Some(range) = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) {
        text.replace_range(range, MASK);
    }
    text
}

/// From `scheme://user:` to the last `@`. A URL that was cut short has none.
fn find_url_password(text: &str) -> Option<Range<usize>> {
    text.match_indices("://").find_map(|(index, separator)| {
        let (user, rest) = text[index + separator.len()..].split_once(':')?;
        let password = match rest.rsplit_once('@') {
            Some((password, _)) => password,
            None if user.contains('[') || starts_with_port(rest) => return None,
            None => rest.split(char::is_whitespace).next()?,
        };
        let start = text.len() - rest.len();
        // Error messages show the form of a URL with this placeholder.
        (!user.contains('/') && password != "PASSWORD").then_some(start..start + password.len())
    })
}

fn starts_with_port(text: &str) -> bool {
    let word = text.split(|character: char| !character.is_alphanumeric()).next();
    word.is_some_and(|word| word.parse::<u16>().is_ok())
}

/// From `password=` or its like, in any letter case, to the end of `text`.
fn find_keyword_password(text: &str) -> Option<Range<usize>> {
    let lowercase = text.to_ascii_lowercase();
    let keywords = SECRET_KEYWORDS.iter().flat_map(|keyword| lowercase.match_indices(keyword));
    let values = keywords.filter_map(|(index, keyword)| {
        text[index + keyword.len()..].trim_start().strip_prefix('=')
    });
    Some(text.len() - values.map(str::len).max()?..text.len())
}

/// Masks the part of `url`'s password that was parsed as a host, and so named in `message`: the
/// `b` of `postgres://user:a@b/c@host`.
fn mask_misparsed_host(message: String, url: &str) -> String {
    let find_host = || {
        let without_query = url.split_once('?').map_or(url, |(before, _)| before);
        let password = &url[find_url_password(without_query)?];
        let (_, host) = password.split_once('/')?.0.rsplit_once('@')?;
        Some(host)
    };
    let pieces = find_host().unwrap_or_default().split([':', ',']);
    pieces.filter(|piece| !piece.is_empty()).fold(message, |text, piece| text.replace(piece, MASK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redact_text_masks_each_form() {
        for (text, expected) in [
            ("postgres://u:secret@h:5432/db", "postgres://u:***@h:5432/db"),
            ("postgres://u@azure:s@e/c?r:e t@h/db", "postgres://u@azure:***@h/db"),
            ("postgres://u:12/34@h", "postgres://u:***@h"),
            ("postgres://u:secr", "postgres://u:***"),
            ("postgres://h/db?password=s@e&x=y", "postgres://h/db?password=***"),
            ("postgres://h:1/db?password=s@ecret", "postgres://h:***"),
            ("host=h Password = 'sé\\' cret'", "host=h Password =***"),
            ("oauth_client_secret=a sslpassword=b", "oauth_client_secret=***"),
        ] {
            assert_eq!(redact_text(text), expected);
        }
    }

    #[test]
    fn mask_misparsed_host_keeps_real_host() {
        for (url, expected) in [
            ("postgres://u:p@word/x@db/shop", "at ***:5432"),
            ("postgres://u:p@word/shop?user=me@corp", "at word:5432"),
            ("postgres://u:p@ss@word/shop", "at word:5432"),
        ] {
            assert_eq!(mask_misparsed_host("at word:5432".into(), url), expected, "{url}");
        }
    }

    #[test]
    fn redact_text_keeps_text_without_password() {
        for text in [
            "postgres://u@h:5432,[::1]:6432/db",
            "postgres://[::1]/db",
            "it must read postgres://USER:PASSWORD@HOST:PORT/DATABASE",
            "password authentication failed",
            "welcome:alice@example.com",
            "https://example.com/to:alice@example.com",
        ] {
            assert_eq!(redact_text(text), text);
        }
    }
}
