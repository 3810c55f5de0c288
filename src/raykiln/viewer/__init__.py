"""The browser viewer: a small server, and under web/ the page that it serves or exports."""
