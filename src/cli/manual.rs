//! Shell completions and the man page, made from the flag definitions.

use anyhow::Result;
use clap_mangen::Man;

use crate::console::write_out;

pub const COMPLETION_EXAMPLES: &str =
    "iotape completions bash > ~/.local/share/bash-completion/completions/iotape
iotape completions fish > ~/.config/fish/completions/iotape.fish";
pub const MAN_EXAMPLES: &str = "iotape man | man -l -
iotape man > /usr/local/share/man/man1/iotape.1";

/// Print completions for a shell
#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn completions(args: Completions, mut interface: clap::Command) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut interface, "iotape", &mut script);
    write_out(&script).map(|()| 0)
}

/// One page, with a section for each command.
pub fn man(interface: clap::Command) -> Result<u8> {
    let mut page = Vec::new();
    let top = Man::new(interface.clone());
    top.render_title(&mut page)
        .and(top.render_name_section(&mut page))
        .and(top.render_synopsis_section(&mut page))?;
    for command in interface.get_subcommands() {
        let (man, mut body) = (
            Man::new(command.clone().bin_name(format!("iotape {}", command.get_name()))),
            Vec::new(),
        );
        man.render_synopsis_section(&mut body)
            .and(man.render_description_section(&mut body))
            .and(man.render_options_section(&mut body))?;
        let examples = command
            .get_before_help()
            .map(ToString::to_string)
            .unwrap_or_default()
            .replace('-', "\\-");
        let body = String::from_utf8_lossy(&body).replace("\n.SH ", "\n.SS ");
        page.extend(
            format!(
                ".SH \"IOTAPE {}\"\n.nf\n{examples}\n.fi\n{body}",
                command.get_name().to_uppercase()
            )
            .bytes(),
        );
    }
    page.extend(format!(".SH \"EXIT STATUS\"\n{}\n", crate::exit::CODES).bytes());
    write_out(&page).map(|()| 0)
}
