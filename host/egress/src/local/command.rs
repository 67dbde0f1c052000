//! The `command` table of a grant (what an operator allows one connector in one tenant): the program that
//! is a local MCP server, and what it is started with.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use purser_core::{BadDuration, BadName, Digest, SecretName, parse_duration};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const DEFAULT_START_TIME: Duration = Duration::from_mins(2);
const DEFAULT_IDLE_TIME: Duration = Duration::from_hours(1);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalCommand {
    /// A path, or a name that is looked up in `PATH` at each start.
    pub program: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Variables whose values are not secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Variables whose values are secrets of the connector, with the name of each one's secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_env: BTreeMap<String, SecretName>,
    /// The working folder. The default is the OS user's own folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_time: Option<TimeSetting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_time: Option<TimeSetting>,
}

/// A length of time, which keeps the operator's spelling.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TimeSetting {
    text: String,
    length: Duration,
}

impl TryFrom<String> for TimeSetting {
    type Error = BadDuration;

    fn try_from(text: String) -> Result<Self, BadDuration> {
        Ok(Self { length: parse_duration(&text)?, text })
    }
}

impl From<TimeSetting> for String {
    fn from(setting: TimeSetting) -> Self {
        setting.text
    }
}

impl LocalCommand {
    /// Gives the server a variable whose value is a secret, and returns the name under which the vault must
    /// hold it. That is the variable's name in lower case, with a digest added if it would be invalid or taken.
    pub fn add_secret(&mut self, variable: &str) -> Result<SecretName, BadName> {
        self.secret_env.remove(variable);
        let lower = variable.to_ascii_lowercase();
        let is_free = |name: &SecretName| self.secret_env.values().all(|taken| taken != name);
        let name = match lower.parse().ok().filter(is_free) {
            Some(name) => name,
            None => {
                let stem: String = lower.chars().filter(char::is_ascii_alphanumeric).collect();
                format!("{stem:.32}{:.8}", Digest::of_bytes(variable.as_bytes())).parse()?
            }
        };
        self.secret_env.insert(variable.to_owned(), name.clone());
        Ok(name)
    }

    /// Returns the text that stands, in an argument, for the value of a variable in `secret_env`.
    pub fn placeholder(variable: &str) -> String {
        format!("${{secret:{variable}}}")
    }

    /// Returns a variable that a placeholder names, and that is not in `secret_env`.
    pub(super) fn unknown_placeholder(&self) -> Option<&str> {
        let rests = self.args.iter().flat_map(|arg| arg.split("${secret:").skip(1));
        let mut variables = rests.filter_map(|rest| Some(rest.split_once('}')?.0));
        variables.find(|variable| !self.secret_env.contains_key(*variable))
    }

    /// Returns the arguments with each placeholder replaced. `secrets` has the variables' values.
    pub(super) fn args_with(&self, secrets: &BTreeMap<String, String>) -> Vec<String> {
        let filled = |arg: &String| {
            secrets.iter().fold(arg.clone(), |arg, (variable, value)| {
                arg.replace(&Self::placeholder(variable), value)
            })
        };
        self.args.iter().map(filled).collect()
    }

    /// Returns the parts that decide what a call does. An approval is bound to them.
    pub fn identity(&self) -> Value {
        let cwd = self.cwd.as_ref().map(|folder| folder.to_string_lossy());
        json!([self.program, self.args, self.env, self.secret_env, cwd])
    }

    /// Makes the command independent of the folder that Purser runs in. A relative program or `cwd` becomes
    /// absolute. If an argument or a variable names a relative path, the current folder becomes `cwd`.
    pub fn resolved(mut self) -> io::Result<Self> {
        let names_path = |word: &str| {
            Path::new(word).is_relative()
                && (word.starts_with("./") || word.starts_with("../") || Path::new(word).exists())
        };
        let folder = match &self.cwd {
            Some(folder) => absolute(folder)?,
            None => std::env::current_dir()?,
        };
        if Path::new(&self.program).components().count() > 1 {
            self.program = absolute(folder.join(&self.program))?.to_string_lossy().into_owned();
        }
        if self.cwd.is_some() || self.words().any(names_path) {
            self.cwd = Some(folder);
        }
        Ok(self)
    }

    /// Lists what may be a path: each argument and variable, and its parts, as in `--root=DIR` or `DIR:/work`.
    fn words(&self) -> impl Iterator<Item = &str> {
        let is_given = |name: &str| !matches!(name, "HOME" | "PATH" | "TMPDIR");
        let variables = self.env.iter().filter(move |(name, _)| is_given(name));
        let values = self.args.iter().chain(variables.map(|(_, value)| value));
        values
            .flat_map(|value| std::iter::once(value.as_str()).chain(value.split(['=', ':', ','])))
            // Two slashes begin the host of a URL.
            .filter(|word| !word.is_empty() && (!word.starts_with("//") || word.starts_with("///")))
    }

    /// Lists the files and folders that the server appears to be given, as absolute paths.
    pub(super) fn given_paths(&self) -> Vec<PathBuf> {
        let folder = self.working_folder();
        let paths = self.words().filter_map(|word| {
            let path = Path::new(word);
            // Many servers expand `~` themselves.
            if let Ok(rest) = path.strip_prefix("~") {
                return Some(std::env::home_dir()?.join(rest));
            }
            let joined = folder.join(path);
            (path.is_absolute()
                || word.starts_with("./")
                || word.starts_with("../")
                || joined.exists())
            .then_some(joined)
        });
        paths.collect()
    }

    /// A relative `cwd` starts at the default.
    pub(super) fn working_folder(&self) -> PathBuf {
        let user = std::env::home_dir().filter(|folder| folder.is_dir());
        let mut folder = user.unwrap_or_else(|| PathBuf::from(std::path::MAIN_SEPARATOR_STR));
        folder.extend(&self.cwd);
        folder
    }

    /// Returns how long the server may take to answer its first request.
    pub(super) fn start_limit(&self) -> Duration {
        self.start_time.as_ref().map_or(DEFAULT_START_TIME, |setting| setting.length)
    }

    /// Returns how long the server keeps running after its last call.
    pub(super) fn idle_limit(&self) -> Duration {
        self.idle_time.as_ref().map_or(DEFAULT_IDLE_TIME, |setting| setting.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_gets_a_secret_only_through_its_placeholder() {
        let args = ["--key=${secret:KEY}", "${KEY}"].map(String::from).into();
        let command = LocalCommand { args, ..LocalCommand::default() };
        let secrets = BTreeMap::from([("KEY".to_owned(), "k1".to_owned())]);
        assert_eq!(command.args_with(&secrets), ["--key=k1", "${KEY}"]);
    }

    #[test]
    fn a_placeholder_must_name_a_secret_variable() {
        let args = vec!["${secret:USER}:${secret:KEY}".to_owned()];
        let mut command = LocalCommand { args, ..LocalCommand::default() };
        command.add_secret("USER").unwrap();
        assert_eq!(command.unknown_placeholder(), Some("KEY"));
        command.add_secret("KEY").unwrap();
        assert_eq!(command.unknown_placeholder(), None);
    }

    #[test]
    fn every_variable_gets_a_secret_of_its_own() {
        let mut command = LocalCommand::default();
        let long = "A".repeat(60);
        let names = ["API_KEY", "api_key", "_KEY", long.as_str(), "API_KEY"]
            .map(|variable| command.add_secret(variable).unwrap());
        assert_eq!([names[0].as_str(), names[4].as_str()], ["api_key"; 2]);
        assert_eq!(std::collections::BTreeSet::from(names).len(), 4);
    }
}
