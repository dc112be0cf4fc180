//! The password file, `~/.pgpass`: lines of `host:port:database:user:password`.

use std::path::Path;
use std::{fs, io};

use super::credentials::CredentialsRequest;

/// A socket in one of these directories matches the host `localhost`. Each build of libpq has one.
const DEFAULT_SOCKET_DIRECTORIES: [&str; 3] = ["/tmp", "/run/postgresql", "/var/run/postgresql"];

/// The password of the first line that matches. As in libpq, an unusable file is skipped, since
/// the server may not ask for a password.
pub fn read_password(path: &Path, request: &CredentialsRequest) -> Option<String> {
    match read_private_file(path) {
        Ok(text) => find_password(&text, request),
        Err(_) if !path.exists() => None,
        Err(error) => {
            tracing::warn!(?path, %error, "ignoring the password file");
            None
        }
    }
}

fn read_private_file(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(io::Error::other("it has group or world access; expected mode 0600 or less"));
    }
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

fn find_password(text: &str, request: &CredentialsRequest) -> Option<String> {
    let is_default_socket = DEFAULT_SOCKET_DIRECTORIES.contains(&request.host.as_str());
    let host = if is_default_socket { "localhost" } else { &request.host };
    let expected = [host, &request.port.to_string(), &request.database, &request.user];
    text.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for value in expected {
            line = match line.strip_prefix("*:") {
                Some(rest) => rest,
                None => Some(split_field(line)).filter(|(field, _)| field == value)?.1?,
            };
        }
        Some(split_field(line).0)
    })
}

/// Unescapes the first field, and returns the text after its colon, if it has one.
fn split_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = line.chars();
    loop {
        match characters.next() {
            Some('\\') => field.push(characters.next().unwrap_or('\\')),
            Some(':') => return (field, Some(characters.as_str())),
            Some(character) => field.push(character),
            None => return (field, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_matching_line_gives_the_password() {
        let text = "#db:*:*:*:comment\ndb:5432:shop:me\ndb:1:*:*:other port\n\\*:*:*:*:literal\n\
                    db:*:shop:me:a\\:b\\\\c:ignored\r\n\\:\\:1:*:*:*:ipv6\nlocalhost:*:*:*:socket\n\
                    db:*:*:*:later";
        for (host, expected) in
            [("db", Some(r"a:b\c")), ("::1", Some("ipv6")), ("/tmp", Some("socket")), ("x", None)]
        {
            let request = CredentialsRequest {
                host: host.into(),
                port: 5432,
                database: "shop".into(),
                user: "me".into(),
            };
            assert_eq!(find_password(text, &request).as_deref(), expected, "{host}");
        }
    }
}
