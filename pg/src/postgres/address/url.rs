//! Connection strings, in both of libpq's forms. The driver's own parser refuses most of libpq's
//! options and quotes the text that it cannot parse, which may be part of a password.

use percent_encoding::percent_decode_str;

use super::options::{self, Options};

const MALFORMED: &str = "it must read postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special \
                         characters percent-encoded";

type Pairs = Vec<(String, String)>;

/// Parses a URL or a string of `key=value` pairs. The last value of a repeated key applies.
pub fn parse(text: &str) -> Result<Options, String> {
    let url = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme));
    let pairs = url.map_or_else(|| parse_pairs(text), parse_url).ok_or(MALFORMED)?;
    let mut options = Options::default();
    for (key, value) in pairs {
        if !key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
            return Err(MALFORMED.into());
        }
        options.set(&key, &value)?;
    }
    Ok(options)
}

fn parse_url(url: &str) -> Option<Pairs> {
    // A `?` before an option's keyword starts the query. Any other may be part of the password.
    let starts_query = |index: &usize| options::is_keyword(split(&url[index + 1..], '=').0);
    let query_start = url.match_indices('?').map(|(index, _)| index).find(starts_query);
    let before_query = &url[..query_start.unwrap_or(url.len())];
    let login_end = split(before_query, '/').0.rfind('@');
    // A slash in the password has cut the login short, and its pieces must not be shown.
    if login_end.is_none() && before_query.contains('@') {
        return None;
    }
    let (login, rest) = login_end.map_or(("", url), |index| (&url[..index], &url[index + 1..]));
    let (user, password) = split(login, ':');
    let (location, query) = split(rest, '?');
    let (servers, database) = split(location, '/');
    let servers = servers.split(',').map(|server| match server.strip_prefix('[') {
        Some(bracketed) => (split(bracketed, ']').0, split(split(bracketed, ']').1, ':').1),
        None => split(server, ':'),
    });
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.unzip();
    let positional = [
        ("user", user),
        ("password", password),
        ("dbname", database),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
    ];
    let positional = positional.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let named = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    positional.chain(named).map(|pair| Some((decode(pair?.0)?, decode(pair?.1)?))).collect()
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn parse_pairs(mut text: &str) -> Option<Pairs> {
    let mut pairs = Pairs::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let quoted = rest.trim_start().strip_prefix('\'');
        let mut characters = quoted.unwrap_or(rest.trim_start()).chars();
        let mut value = String::new();
        loop {
            match (characters.next(), quoted.is_some()) {
                (Some('\\'), _) => value.push(characters.next()?),
                (Some('\''), true) | (None, false) => break,
                (Some(space), false) if space.is_whitespace() => break,
                (character, _) => value.push(character?),
            }
        }
        pairs.push((key.trim().into(), value));
        text = characters.as_str();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_and_pairs_give_the_same_options() {
        for (url, pairs) in [
            (
                "postgresql://me:a%20'@b@one,[::1]:6432/shop?sslrootcert=%2Fca.pem&options=",
                r"user=me password = 'a \'@b' host=one,::1 port=,6432 dbname=shop
                  sslrootcert=/ca.pem options=''",
            ),
            ("postgres://db:1/shop?user=me@corp", "host=db port=1 dbname=shop user=me@corp"),
            ("postgres://db:1?user=me@corp", "host=db port=1 user=me@corp"),
            ("postgres://me:a?b=c@db?options=d@e", "user=me password=a?b=c host=db options=d@e"),
            ("postgres://db?ssl=true", "host=db sslmode=require"),
            ("postgres://db?sslmode=verify-ca&ssl=true", "host=db sslmode=verify-ca"),
        ] {
            assert!(parse(url).unwrap() == parse(pairs).unwrap(), "{url}");
        }
    }

    #[test]
    fn malformed_text_is_refused_without_being_quoted() {
        for text in [
            "mysql://a?b=c",
            "postgres://me:12/34@db",
            "postgres://me:12/34?secret=56@db",
            "postgres://db?ssl",
            "password='a",
            "a",
        ] {
            assert_eq!(parse(text).err().as_deref(), Some(MALFORMED), "{text}");
        }
    }
}
