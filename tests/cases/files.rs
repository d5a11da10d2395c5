//! Configs as people save them, and the files that `weir generate` prints for their tools.

#[path = "../src/bin/bench/refusals/files.rs"]
mod costly;

use std::{fs, path::Path, process::Command};

use weir_lab::{
    Weir,
    process::{built, output},
};

const PLAIN: &str = include_str!("../../config/dsr.yaml");

fn weir(words: &str) -> String {
    output(Command::new(built("weir")).args(words.split(' ')))
}

#[track_caller]
fn refusal(contents: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), contents).unwrap();
    let mut check = Command::new(built("weir"));
    Weir::refusal(check.args(["check", "-c", "weir.yaml"]).current_dir(&folder), 2)
}

/// Runs `script` in bash, with a file that holds `text` as its `$1`.
fn with_file(text: &str, script: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    output(Command::new("bash").args(["-c", script, "bash"]).arg(file.path()))
}

#[test]
fn huge_deep_and_exploding_files_are_refused_with_a_short_message() {
    for (name, cause, make) in costly::CASES {
        let message = refusal(make());
        assert!(message.contains(cause) && message.len() < 2000, "{name}: {message:.2000}");
    }
}

#[test]
fn a_file_in_another_encoding_is_told_to_be_utf_8() {
    let utf_16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for bytes in [utf_16(&format!("\u{feff}{PLAIN}")), utf_16(PLAIN)] {
        assert!(refusal(bytes).contains("save the file as UTF-8"));
    }
    let latin_1 = b"interfaces: [eth0]\n# Z\xfcrich\nservices: []\n";
    assert!(refusal(latin_1).starts_with("weir.yaml:2: this is not UTF-8"));
}

#[test]
fn the_committed_schema_is_the_one_that_the_types_give() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config/weir.schema.json");
    assert!(
        weir("generate schema") == fs::read_to_string(path).unwrap(),
        "it is stale; run `weir generate schema > config/weir.schema.json`"
    );
}

#[test]
fn bash_completes_commands_and_options() {
    let script = weir("generate completions bash");
    let complete = |words: &str| {
        let call = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _weir weir "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        with_file(&script, &format!("source $1; COMP_WORDS=({words}); {call}"))
    };
    assert_eq!(complete("weir dra"), "drain\n");
    assert_eq!(complete("weir drain web --w"), "--wait\n");
    assert_eq!(complete("weir generate completions z"), "zsh\n");
}

#[test]
fn the_man_page_has_every_command_with_its_options() {
    let page = with_file(&weir("generate man"), "LC_ALL=C MANWIDTH=1000 man --warnings -l $1 2>&1");
    assert!(!page.contains("warning:"), "{page}");
    let help = weir("--help");
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = commands.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"drain"));
    for command in commands.into_iter().filter(|command| *command != "help") {
        let section =
            page.split("\n   weir ").find(|it| it.split_whitespace().next() == Some(command));
        let section = section.unwrap_or_else(|| panic!("{command} is missing:\n{page}"));
        let help = weir(&format!("{command} -h"));
        let options = help.lines().flat_map(|line| line.split_whitespace().take(2));
        for option in
            options.filter(|it| it.starts_with("--") && !["--help", "--state-dir"].contains(it))
        {
            assert!(section.contains(option), "{command} lacks {option}:\n{section}");
        }
    }
    for part in ["\nFILES\n", "\nENVIRONMENT\n", "WEIR_STATE_DIR", "\nEXIT STATUS\n"] {
        assert!(page.contains(part), "{part}");
    }
}
