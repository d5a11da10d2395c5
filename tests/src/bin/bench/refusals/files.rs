//! Files that would cost too much to read. The tests check how each is refused, and the benchmark
//! how soon.

use std::net::Ipv4Addr;

/// What it is, a part of the message that refuses it, and how to make it.
pub type Case = (&'static str, &'static str, fn() -> String);

const MIB: usize = 1 << 20;
const FOREIGN: &str = "starts with no key that a config has";
const ALIASES: &str = "aliases repeat so much";

pub const CASES: [Case; 14] = [
    ("33 MiB", "larger than 32 MiB", || "#".repeat(33 * MIB)),
    ("31 MiB of prose", FOREIGN, || "lorem ipsum dolor sit amet cons\n".repeat(31 * MIB / 32)),
    ("31 MiB of other keys", FOREIGN, || lines(31 * MIB / 32, |n| format!("key{n:020}: value!"))),
    ("One long word", "aaa ... aaa", || "a".repeat(MIB)),
    ("31 MiB of items", "more than 2500000 values", || "- a\n".repeat(31 * MIB / 4)),
    ("Nested brackets", "brackets are nested", || "[".repeat(MIB)),
    ("Nested brackets, closed in quotes", "brackets are nested", || "[']', ".repeat(MIB)),
    ("Nested lists", "lists are nested", || "- ".repeat(MIB)),
    ("Nested keys", "nest less deeply", || lines(5000, |depth| format!("{:depth$}x-a:", ""))),
    ("Aliases of aliases", ALIASES, || tower("[a]", |below| format!("[{}]", below.repeat(9)))),
    ("Merges of merges", ALIASES, || {
        tower("{a: b}", |below| format!("{{<<: [{}]}}", below.repeat(9)))
    }),
    ("Many aliases of a long list", ALIASES, || wide(&format!("[{}]", "a, ".repeat(50_000)))),
    ("Many aliases of a long text", ALIASES, || wide(&"a".repeat(MIB))),
    (
        "10,000 services of 16, with 20 flaws",
        "weir.yaml:10002: unknown key \"prot\"",
        flawed_at_the_end,
    ),
];

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

fn tower(base: &str, storey: impl Fn(&str) -> String) -> String {
    let above = |n| format!("x-{0}: &a{0} {1}", n + 1, storey(&format!("*a{n}, ")));
    format!("x-0: &a0 {base}\n{}", lines(30, above))
}

fn wide(value: &str) -> String {
    format!("x-a: &a {value}\nx-b: [{}]\n", "*a, ".repeat(50_000))
}

fn flawed_at_the_end() -> String {
    let backends: Vec<_> = (1..=16).map(|host| format!("10.0.0.{host}")).collect();
    let backends = backends.join(", ");
    let service = |n| {
        let (vip, port) =
            (Ipv4Addr::from(0xc612_0000 + n as u32), if n < 9980 { "port" } else { "prot" });
        format!("- {{name: s{n}, vip: {vip}, {port}: 80, mode: dsr, backends: [{backends}]}}")
    };
    format!("interfaces: [eth0]\nservices:\n{}", lines(10_000, service))
}
