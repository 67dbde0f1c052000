//! Decides which arguments of a server's command may be written to purser.toml. Any other goes to the vault.
//!
//! `-p VALUE` may be a port or a password, so an argument is kept only if it is plainly harmless: an option's name,
//! the package that a *launcher* such as `npx` or `docker` runs, a path, a URL with no credential, a small number,
//! or ordinary words after a long option whose name suggests no secret.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::secrets::{
    is_evident, is_flag, is_option_word, is_path, is_plain, looks_random, names_setting,
};

/// The programs, and their subcommands, whose next operand is a package, an image or a script.
const LAUNCHERS: &str = "npx npm pnpm pnpx yarn bun bunx deno node tsx uv uvx pipx poetry python python3 py \
    docker podman nerdctl go cargo dotnet java ruby php cmd wsl env sh bash zsh run exec dlx tool x /c";
/// The launchers' options that take a value, which is then not the package.
const LAUNCHER_OPTIONS: &str = "-p --package --python --from --with --directory --project --index --index-url \
    --registry -e --env --env-file -v --volume --mount --name --network --platform --pull -u --user -w \
    --workdir --entrypoint --add-host -cp";
/// The words that are harmless wherever no secret's name comes before them.
const COMMON_WORDS: &str =
    "mcp serve server start run http sse streamable-http localhost -it -jar -cp -lc --";
/// The short options that name a user, a host or a module.
const NAMING_OPTIONS: &str = "-u -U -h -m";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn has_only(punctuation: &str, text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_launcher(word: &str) -> bool {
    let name = word.rsplit(['/', '\\']).next().unwrap_or_default();
    is_in(LAUNCHERS, word) || is_in(LAUNCHERS, name.split('.').next().unwrap_or_default())
}

/// Returns true for `--name`, `-n` and `-name`, but not for `-nVALUE`.
fn is_option(arg: &str) -> bool {
    match (arg.strip_prefix("--"), arg.strip_prefix('-')) {
        (Some(name), _) => has_only("-_.", name) && !looks_random(name),
        (_, Some(name)) => {
            name.len() <= 1 || name.split('-').all(is_option_word) || is_in(COMMON_WORDS, arg)
        }
        _ => false,
    }
}

fn is_variable(name: &str) -> bool {
    let is_upper_case = !name.contains(|c: char| c.is_ascii_lowercase());
    !name.is_empty() && is_upper_case && has_only("_", name) && !looks_random(name)
}

/// Returns true for text such as `chrome`, `repos,issues` or `us-east-1`, in which no word mixes letters and digits.
fn is_ordinary(text: &str) -> bool {
    text.split(['-', '_', ',', '.', '/']).all(|word| {
        let is_number = word.len() <= 4 && word.chars().all(|c| c.is_ascii_digit());
        is_number || (word.len() <= 15 && word.chars().all(|c| c.is_ascii_lowercase()))
    })
}

pub(super) struct Argument {
    /// Where the value starts. What comes before it is a name, as in `--name=` or `-n`.
    pub(super) start: usize,
    pub(super) is_harmless: bool,
}

/// Reads the arguments of one command, in order.
pub(super) struct Scanner<'a> {
    /// The server's working folder.
    folder: &'a Path,
    /// The names of the variables that the server is given.
    variables: &'a [String],
    /// The last argument, if it was an option, and else nothing.
    option: &'a str,
    awaits_package: bool,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(program: &str, folder: &'a Path, variables: &'a [String]) -> Self {
        Self { folder, variables, option: "", awaits_package: is_launcher(program) }
    }

    pub(super) fn read(&mut self, arg: &'a str) -> Argument {
        let option = std::mem::take(&mut self.option);
        if is_option(arg) {
            self.option = if arg.starts_with("--no-") || arg == "--" { "" } else { arg };
            return Argument { start: 0, is_harmless: true };
        }
        let follows_secrets_name = is_evident(option, "value");
        let (start, is_harmless) = match arg.split_once('=') {
            Some((name, value)) if is_option(name) => {
                (name.len() + 1, self.is_harmless(name, value))
            }
            _ if follows_secrets_name => (0, self.is_harmless(option, arg)),
            // The `=` at the end of Base64 does not follow a name.
            Some((name, value)) if is_variable(name) && !value.trim_matches('=').is_empty() => {
                (name.len() + 1, self.is_reference(value) || is_plain(name, value))
            }
            _ => match arg.split_at_checked(2).filter(|(name, _)| is_option(name) && *name != "--")
            {
                Some((name, value)) => (name.len(), self.is_harmless(name, value)),
                None => (0, self.is_harmless_operand(option, arg)),
            },
        };
        Argument { start, is_harmless }
    }

    fn is_harmless_operand(&mut self, option: &str, arg: &str) -> bool {
        if !self.awaits_package || is_in(LAUNCHER_OPTIONS, option) {
            return self.is_harmless(option, arg);
        }
        self.awaits_package = is_launcher(arg);
        if matches!(option, "-c" | "-lc") {
            return self.is_harmless_line(arg);
        }
        (has_only("-_.@/:+=<>~^[]#", arg) && !is_evident("", arg)) || self.is_harmless(option, arg)
    }

    /// Reads the command line that a shell is given.
    fn is_harmless_line(&self, line: &str) -> bool {
        let is_harmless = |command: &str| {
            let mut words = command.split_whitespace();
            let program = words.next().unwrap_or_default();
            let mut scanner = Scanner::new(program, self.folder, self.variables);
            !program.contains('=') && words.all(|word| scanner.read(word).is_harmless)
        };
        !is_evident("", line) && line.split(['&', ';', '|']).all(is_harmless)
    }

    /// Returns true if `value` ends in a variable that the server expands by itself.
    fn is_reference(&self, value: &str) -> bool {
        self.variables.iter().any(|name| value.ends_with(&format!("${{{name}}}")))
    }

    /// `option` is the name that `value` follows, and may be empty.
    fn is_harmless(&self, option: &str, value: &str) -> bool {
        if self.is_reference(value) || self.variables.iter().any(|name| name == value) {
            return true;
        }
        // A key in Base64 can begin with a slash.
        let may_be_key = has_only("/+=", value)
            && value.contains(|c: char| c.is_ascii_uppercase())
            && value.contains(|c: char| c.is_ascii_digit());
        let is_address = value.parse::<u16>().is_ok()
            || value.parse::<IpAddr>().is_ok()
            || value.parse::<SocketAddr>().is_ok()
            || (value.contains("://") && !value.contains(char::is_whitespace));
        let is_named = option.len() > 2 || is_in(NAMING_OPTIONS, option);
        let is_for_launcher = self.awaits_package && is_in(LAUNCHER_OPTIONS, option);
        let seems_harmless = is_flag(value)
            || is_in(COMMON_WORDS, value)
            || is_address
            || (is_path(value) && !may_be_key)
            || self.folder.join(value).exists()
            || (names_setting(option) && !value.contains(':'))
            || (is_named && is_ordinary(value))
            || (is_for_launcher && !(matches!(option, "-e" | "--env") && value.contains('=')));
        seems_harmless && !is_evident(option, value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the command with `*` for each value that goes to the vault. A `_` alone joins two words into one.
    fn shown(line: &str) -> String {
        let words = Vec::from_iter(
            line.replace(" _ ", "\t").split(' ').map(|word| word.replace('\t', " ")),
        );
        let folder = tempfile::tempdir().unwrap();
        let variables = ["API_TOKEN".to_owned()];
        let mut scanner = Scanner::new(&words[0], folder.path(), &variables);
        let args = words[1..].iter().map(|arg| match scanner.read(arg) {
            Argument { is_harmless: true, .. } => arg.replace(' ', " _ "),
            Argument { start, .. } => format!("{}*", &arg[..start]),
        });
        format!("{} {}", words[0], Vec::from_iter(args).join(" "))
    }

    #[test]
    fn the_commands_of_common_servers_stay_readable() {
        for line in [
            "npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /home/ann/Notes .",
            "npx @playwright/mcp@latest --browser chrome --headless --port=8931",
            "npx mcp-remote https://mcp.example/sse --header Authorization:${API_TOKEN}",
            "cmd /c npx -y server-memory",
            "uvx --from git+https://example.com/team/server@main server --local-timezone=Europe/Paris",
            "uv --directory /srv/app run server.py",
            "/usr/bin/python3.12 -m mcp_server_time",
            "docker run -i --rm -e API_TOKEN -e LOG_LEVEL=debug -v data:/data ghcr.io/team/server:1 stdio",
            "server -h db.example -u root -p 5432 -transport stdio --toolsets repos,issues",
            "sh -c cd _ /srv _ && _ npx _ server",
        ] {
            assert_eq!(shown(line), line);
        }
    }

    #[test]
    fn an_argument_that_is_not_plainly_harmless_goes_to_the_vault() {
        for (line, expected) in [
            ("npx -y server -p swordfish -k abc", "npx -y server -p * -k *"),
            ("server -pswordfish -psecret -pa=b -p=abc", "server -p* -p* -p* -p=*"),
            ("server -p 123456 -k /k3Y/inBase64", "server -p * -k *"),
            ("npx --quiet server swordfish ABCD==", "npx --quiet server * *"),
            (
                "server --licence Xy12 --api-key abc --user ann:pw",
                "server --licence * --api-key * --user *",
            ),
            ("docker run -e DB=abc -e db=abc image", "docker run -e DB=* -e * image"),
            ("npx server postgresql://ann:pw@localhost/app", "npx server *"),
            ("sh -c server _ -p _ swordfish", "sh -c *"),
        ] {
            assert_eq!(shown(line), expected);
        }
    }
}
