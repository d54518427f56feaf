"""The interface through which long-running work reports its progress."""


class Progress:
    """Discards all updates. Subclass it to display them."""

    def show_message(self, text: str) -> None:
        """Show a message to the user.

        Args:
            text: One or more complete sentences.
        """

    def update_progress(self, description: str, share: float, note: str = "") -> None:
        """Report the progress of one stage of the work.

        Args:
            description: The stage, such as "Selecting in SUMO".
            share: The completed fraction, from 0 to 1.
            note: A short status, such as the best cost so far.
        """
