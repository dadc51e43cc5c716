"""`kafkalite completion`."""

import click

from kafkalite.cli.commands.arguments import examples


@click.command(
    epilog=examples(
        'eval "$(kafkalite completion bash)"    # in ~/.bashrc',
        'eval "$(kafkalite completion zsh)"     # in ~/.zshrc, after compinit',
        "kafkalite completion fish > ~/.config/fish/completions/kafkalite.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, topics and groups."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "kafkalite", "_KAFKALITE_COMPLETE", f"{shell}_source")
