"""The asyncio shell that performs what the rules decide."""
