//! Connection service files: named groups of options, in INI format.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::options::Options;

/// The options of the service `name`, from the user's service file or else the system's.
pub fn load(name: &str, environment: &Environment) -> Result<Options, String> {
    let user_file = match environment.get_variable("PGSERVICEFILE")? {
        Some(path) => Some(PathBuf::from(path)),
        None => environment.get_user_file(".pg_service.conf").filter(|path| path.exists()),
    };
    let system_file = environment.get_variable("PGSYSCONFDIR")?;
    let system_file = system_file.map(|directory| Path::new(&directory).join("pg_service.conf"));
    for path in user_file.into_iter().chain(system_file.filter(|path| path.exists())) {
        let text = fs::read_to_string(&path).map_err(|error| error.to_string());
        let options = text.and_then(|text| parse(&text, name));
        if let Some(options) = options.map_err(|error| format!("service file {path:?}: {error}"))? {
            return Ok(options);
        }
    }
    Err(format!(
        "the service {name:?} is not defined in PGSERVICEFILE, ~/.pg_service.conf or PGSYSCONFDIR"
    ))
}

fn parse(text: &str, name: &str) -> Result<Option<Options>, String> {
    let header = format!("[{name}]");
    let mut lines = (1..).zip(text.lines().map(str::trim));
    if !lines.any(|(_, line)| line.starts_with(&header)) {
        return Ok(None);
    }
    let mut options = Options::default();
    for (line_number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        // The line is not quoted, because it may hold a password.
        let invalid = || format!("line {line_number} is not a valid keyword=value option");
        let (key, value) =
            line.split_once('=').filter(|pair| pair.0 != "service").ok_or_else(invalid)?;
        // In a service file, unlike a connection string, the first value of a keyword applies.
        if !options.contains(key) {
            options.set(key, value).map_err(|_| invalid())?;
        }
    }
    Ok(Some(options))
}
